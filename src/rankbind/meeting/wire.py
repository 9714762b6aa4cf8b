"""The roll call's messages: bounded lines of text, and proofs of the job's token.

server  rankbind/1 NONCE PROOF          it greets first, so a stranger is sent nothing
client  proof=PROOF version=V HELLO     the last as JSON
server  ok
server  ANSWER                          as JSON

Only the JSON may change between releases, so that a job that mixes two versions can report it.
"""

from __future__ import annotations

import os
import sys
import time

from .. import __version__
from ..base import codec
from ..base.errors import RankbindError
from ..base.hints import Callable, Iterator, Record, Sequence
from ..base.hostlist import is_host_name
from ..base.text import clip
from .model import Layout, Member

try:  # hashlib would load OpenSSL into every rank
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b

ACCEPTED = b"ok\n"
MAX_GREETING = 128
MAX_HELLO = 1 << 16
MAX_ANSWER = 1 << 26
_UNKNOWN = "an unknown one"


class Hello(Record):
    member: Member
    seconds_left: float


class Answer(Record):
    """A node's members mostly have one payload, and differ only in their two numbers."""

    first_rank: int = 0
    local_rank: int = 0
    layout: Layout | None = None  # the node's, with each distinct payload once
    picks: tuple[int, ...] = ()  # for each member, the index of its payload in `layout`
    error: str = ""
    fix: str = ""


class OtherVersion(RankbindError):
    def __init__(self, theirs: str, where: str) -> None:
        super().__init__(
            f"the job mixes versions of rankbind: {__version__} on {os.uname().nodename}, "
            f"{clip(theirs, 20)} on {where}",
            "use the same version on all hosts and in all containers",
        )


def digest(*parts: str) -> str:
    return blake2b("\0".join(parts).encode(errors="replace"), digest_size=16).hexdigest()


def random_word() -> str:
    return os.urandom(16).hex()


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{random_word()[:8]}"


def new_nonce() -> str:
    """It ends in our version, in hexadecimal: every release takes letters and digits here."""
    return f"{random_word()}v{__version__.encode().hex()}"


def version_in(nonce: str) -> str:
    try:
        return bytes.fromhex(nonce.partition("v")[2]).decode() or _UNKNOWN
    except ValueError:
        return _UNKNOWN


def greeting(token: str, nonce: str) -> bytes:
    return f"rankbind/1 {nonce} {digest(token, 'host', nonce)}\n".encode()


def nonce_of(line: bytes, token: str) -> str | None:
    """The greeting's nonce, if it comes from this job's roll call."""
    words = line.decode("ascii", "replace").split(" ")
    nonce = words[1] if len(words) == 3 and words[1].isalnum() else ""
    return nonce if nonce and line == greeting(token, nonce) else None


def hello(token: str, nonce: str, member: Member, seconds_left: float) -> bytes:
    body = codec.encode(Hello(member, seconds_left))
    return f"proof={digest(token, 'guest', nonce)} version={__version__} {body}\n".encode()


def read_hello(
    line: bytes, token: str, nonce: str, sender: Callable[[], str] = lambda: "another host"
) -> Hello:
    proof, _, rest = line.decode(errors="replace").partition(" ")
    if proof != f"proof={digest(token, 'guest', nonce)}":  # the nonce is used once
        raise RankbindError("wrong job token")
    word, _, body = rest.partition(" ")
    if word != f"version={__version__}":
        stated = word.startswith("version=")
        raise OtherVersion(word.removeprefix("version=") if stated else _UNKNOWN, sender())
    heard = codec.decode(Hello, body)
    member = heard.member
    possible = 0 <= (member.number or 0) < member.size and member.ranks > 0
    if not possible or not is_host_name(member.via) or not heard.seconds_left >= 0:
        raise RankbindError("impossible member")
    # The server keeps every member, and most have the same payload.
    member = member._replace(host=clip(member.host), payload=sys.intern(member.payload))
    return Hello(member, heard.seconds_left)


def answers(node: Layout, first_ranks: Sequence[int]) -> Iterator[bytes]:
    """For each of a node's members, by local rank. What they share is encoded once."""
    distinct = {payload: number for number, payload in enumerate(dict.fromkeys(node.payloads))}
    picks = tuple(map(distinct.__getitem__, node.payloads))
    shared = codec.encode(Answer(0, 0, node._replace(payloads=tuple(distinct)), picks))[1:]
    for local_rank, first_rank in enumerate(first_ranks):
        yield f'{{"first_rank":{first_rank},"local_rank":{local_rank},{shared}\n'.encode()


def refusal(error: RankbindError) -> bytes:
    return f"{codec.encode(Answer(error=error.message, fix=error.fix))}\n".encode()


def read_answer(line: bytes) -> Layout:
    heard = codec.decode(Answer, line)
    layout = heard.layout
    if layout is None:
        raise RankbindError(heard.error, heard.fix)
    picks, distinct = heard.picks, layout.payloads
    is_whole = 0 <= heard.local_rank < len(picks) and 0 <= min(picks) <= max(picks) < len(distinct)
    if not is_whole or layout.node_rank >= layout.num_nodes:
        raise RankbindError("the roll call's answer contradicts itself")
    payloads = tuple(map(distinct.__getitem__, picks))
    return layout._replace(
        first_rank=heard.first_rank, local_rank=heard.local_rank, payloads=payloads
    )

"""The roll call's messages: bounded lines of text, and proofs of the job's token.

host   rankbind/1 NONCE PROOF       it greets first, so a stranger is sent nothing
guest  proof=... number=... ...     one line, the guest's `Member`
host   ok
host   the guest's `Layout`, or error=... fix=...
"""

from __future__ import annotations

import os

from ..base import fields
from ..base.errors import RankbindError
from ..base.hostlist import is_host_name
from .layout import Layout, Member

try:  # hashlib would load OpenSSL into every rank
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b

PROTOCOL = "rankbind/1"
ACCEPTED = b"ok\n"
MAX_GREETING = 128
MAX_HELLO = 1 << 16
MAX_ANSWER = 1 << 26


def digest(*parts: str) -> str:
    return blake2b(to_bytes("\0".join(parts)), digest_size=16).hexdigest()


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def random_word() -> str:
    return os.urandom(16).hex()


def greeting(token: str, nonce: str) -> bytes:
    return f"{PROTOCOL} {nonce} {digest(token, 'host', nonce)}\n".encode()


def nonce_of(line: bytes, token: str) -> str | None:
    """The greeting's nonce, if it comes from this job's roll call."""
    words = line.decode("ascii", "replace").split(" ")
    nonce = words[1] if len(words) == 3 and words[1].isalnum() else ""
    return nonce if nonce and line == greeting(token, nonce) else None


def hello(token: str, nonce: str, member: Member, patience: float) -> bytes:
    head = fields.encode({"proof": digest(token, "guest", nonce), "patience": int(patience * 1000)})
    return to_bytes(f"{head} {member.encode()}\n")


def read_hello(line: bytes, token: str, nonce: str) -> tuple[Member, float]:
    """The member, and how many seconds longer it will wait."""
    message = fields.Fields(line.decode("utf-8", "replace"))
    if message["proof"] != digest(token, "guest", nonce):  # the nonce is used once
        raise RankbindError("wrong job token")
    member = Member.decode(message)
    if member.number >= member.size or not member.ranks or not is_host_name(member.via):
        raise RankbindError("impossible member")
    return member, message.number("patience") / 1000


def answer(layout: Layout, seats: bytes) -> bytes:
    return to_bytes(fields.encode({**layout._asdict(), "seats": None})) + b" " + seats + b"\n"


def pack_seats(seats: tuple[str, ...]) -> bytes:
    """Done once for a node, whose members all get the same."""
    numbered = {str(position): seat for position, seat in enumerate(seats)}
    return to_bytes(fields.encode({"seats": len(seats), **numbered}))


def refusal(error: RankbindError) -> bytes:
    return to_bytes(fields.encode({"error": error.message, "fix": error.fix}) + "\n")


def read_answer(line: bytes) -> Layout:
    message = fields.Fields(line.decode("utf-8", "replace"))
    if "error" in message:
        raise RankbindError(message["error"], message.get("fix", ""))
    layout = Layout._make(
        [
            *map(message.number, Layout._fields[:5]),
            *map(message.flag, ("even", "consecutive")),
            message["master_addr"],
            message.number("master_port"),
            message["own_address"],
            message["speaks_for"],
            tuple(message[str(position)] for position in range(message.number("seats"))),
        ]
    )
    if layout.local_rank >= len(layout.seats) or layout.node_rank >= layout.num_nodes:
        raise RankbindError("the roll call's answer contradicts itself")
    return layout

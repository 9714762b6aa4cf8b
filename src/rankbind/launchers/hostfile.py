"""Host files as Open MPI, Hydra, PBS, Grid Engine and people write them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..base import files, hostlist
from ..base.errors import RankbindError
from ..base.options import MAX_RANKS_PER_NODE
from ..base.text import clip, whole_number

MAX_MEGABYTES = 32
_FIX = "write one host per line, as `node01`, `node01:4` or `node01 slots=4`"
_SLOT_KEYS = ("slots", "slot", "cpu", "cpus", "count")
_IGNORED_KEYS = ("max_slots", "max-slots", "maxslots")


def read(path: str) -> dict[str, int | None]:
    return parse(files.read_user_text(path, MAX_MEGABYTES), path)


def parse(text: str, origin: str) -> dict[str, int | None]:
    """Hosts in order of first mention, with their slots. A bare name met once has None."""
    slots: dict[str, int | None] = {}
    spelling: dict[str, str] = {}  # names differ in case only by accident: the first one stands
    mentions = 0
    for number, line in enumerate(text.split("\n"), 1):
        try:
            for host, count in _entries(line.partition("#")[0]):
                mentions += 1
                if mentions > hostlist.MAX_HOSTS:
                    raise RankbindError(f"the limit is {hostlist.MAX_HOSTS:,} hosts")
                host = spelling.setdefault(host.lower(), host)
                slots[host] = (slots[host] or 1) + (count or 1) if host in slots else count
        except RankbindError as error:
            where = f"{origin}, line {number}" if "\n" in text else origin
            raise RankbindError(f"{where}: {error.message}", _FIX) from None
    if not slots:
        raise RankbindError(f"{origin} names no host", _FIX)
    return slots


def _entries(line: str) -> Iterator[tuple[str, int | None]]:
    words = hostlist.split(re.sub(r" ?([=:]) ?", r"\1", " ".join(line.split())))
    if len(words) >= 3 and words[1].isdigit() and "@" in words[2]:
        words = words[:2]  # Grid Engine: host, slots, queue, binding
    groups: list[tuple[str, int | None]] = []
    for word in words:
        key, equals, value = word.lower().partition("=")
        if equals and key in _IGNORED_KEYS and groups:
            continue
        if word.isdigit() or (equals and key in _SLOT_KEYS):
            if not groups or groups[-1][1] is not None:
                raise RankbindError(f"{clip(word)!r} follows no host that still needs a count")
            groups[-1] = (groups[-1][0], _count(value if equals else word))
        elif equals:
            raise RankbindError(f"{clip(word)!r} is not a setting that rankbind knows")
        elif groups and "," not in line:
            raise RankbindError(f"{clip(word)!r} after the host is neither a count nor a setting")
        else:
            pattern, _, count = word.partition(":") if word.count(":") == 1 else (word, "", None)
            groups.append((pattern, None if count is None else _count(count)))
    for pattern, slots in groups:
        for host in _hosts(pattern):
            yield host, slots


def _hosts(pattern: str) -> list[str]:
    hosts = hostlist.expand(pattern)
    if not hosts:
        raise RankbindError("a count stands without a host")
    if ":" in pattern:
        import ipaddress

        try:
            ipaddress.IPv6Address(pattern)
        except ValueError:
            raise RankbindError(f"{clip(pattern)!r} is neither host:slots nor an address") from None
    return hosts


def _count(text: str) -> int:
    count = whole_number(text)
    if not count or count > MAX_RANKS_PER_NODE:
        raise RankbindError(f"{clip(text)!r} is not a slot count from 1 to {MAX_RANKS_PER_NODE}")
    return count

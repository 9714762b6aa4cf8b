"""A rank's groups and recent calls, from the hook's log."""

from __future__ import annotations

import struct

from ...base import codec
from ...base.errors import RankbindError
from ...base.hints import Record
from ..evidence import Frame, Group, History, Site
from ..hook import store
from . import source
from .beat import read_part


class _GroupRow(Record):
    ring: int
    name: str
    members: tuple[tuple[int, int, int], ...]


class _SiteRow(Record):
    number: int
    kind: str
    dtype: str
    is_handling: bool
    stack: tuple[Frame, ...]
    via: str


class _Row(Record):
    group: _GroupRow | None = None
    site: _SiteRow | None = None


def from_log(path: str, root: str, length: int) -> tuple[dict[int, Group], int]:
    """By ring, with the last `length` calls of each. The group of the very last call comes last.

    Also returns the rank's progress as of that call. `root` stands for the rank's /.
    """
    # The rings first: a row is written before the call that needs it.
    rings = read_part(path, store.RINGS_AT, store.DUMP_AT - store.RINGS_AT)
    rows = _table(path)
    sites = {row.site.number: row.site for row in rows if row.site}
    groups = {row.group.ring: row.group for row in rows if row.group}
    found = {}
    for ring, group in groups.items():
        start, size = store.ring_offset(ring) - store.RINGS_AT, store.RING_CALLS * store.CALL_SIZE
        records = struct.iter_unpack(store.CALL, rings[start : start + size].ljust(size, b"\0"))
        calls = sorted(record for record in records if record[0])[-length:]
        if not calls:
            continue
        numbers, sizes, called_from, progress, roots = zip(*calls, strict=True)
        used = {site: index for index, site in enumerate(dict.fromkeys(called_from))}
        history = History(
            sites=tuple(_site(sites.get(number), root) for number in used),
            order=tuple(used[site] for site in called_from),
            sizes=sizes,
            roots=roots if max(roots) != store.NO_ROOT else (),
        )
        found[progress[-1], ring] = Group(
            group.name, group.members, numbers[-1], codec.encode(history)
        )
    return {key[1]: found[key] for key in sorted(found)}, max(found, default=(0,))[0]


def _table(path: str) -> list[_Row]:
    rows = []
    text = read_part(path, store.TABLE_AT, store.RINGS_AT - store.TABLE_AT).rstrip(b"\0")
    for line in text.splitlines():
        try:
            rows.append(codec.decode(_Row, line))
        except RankbindError:
            continue  # it is being written
    return rows


def _site(row: _SiteRow | None, root: str) -> Site:
    if row is None:  # the table was full
        return Site("")
    condition = source.condition(row.stack, root)
    return Site(row.kind, row.stack, row.dtype, row.is_handling, condition, row.via)

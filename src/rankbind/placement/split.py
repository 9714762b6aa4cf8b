"""Dividing one NUMA node's cores, in blocks."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import TypeVar

    from ..machine.model import Core

    T = TypeVar("T")


def blocks(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Even blocks, the larger ones first."""
    size, larger = divmod(len(items), count)
    edges = [block * size + min(block, larger) for block in range(count + 1)]
    return [items[edges[block] : edges[block + 1]] for block in range(count)]


def split(cores: Sequence[Core], count: int) -> list[list[int]]:
    """`count` shares of CPUs. A core is shared only when there are too few."""
    if count > len(cores):
        return _split_threads(cores, count)
    kinds: dict[tuple[bool, int], list[Core]] = {}
    for core in cores:
        kinds.setdefault((core.efficient, len(core.cpus)), []).append(core)
    # The slowest rank sets the pace, so on a hybrid processor each gets cores of both kinds.
    if len(kinds) == 2 and min(map(len, kinds.values())) >= count > 1:
        first, second = (blocks(kind, count) for kind in kinds.values())
        spare = sum(len(block) > len(first[-1]) for block in first)
        sizes = [len(block) for block in second]
        sizes = sizes[-spare:] + sizes[:-spare] if spare else sizes  # extras go to other ranks
        rest = iter(core for block in second for core in block)
        shares: Sequence[Sequence[Core]] = [
            [*block, *(next(rest) for _ in range(size))]
            for block, size in zip(first, sizes, strict=True)
        ]
    else:
        shares = _along_caches(cores, count) or blocks(cores, count)
    return [[cpu for core in share for cpu in core.cpus] for share in shares]


def _along_caches(cores: Sequence[Core], count: int) -> Sequence[Sequence[Core]]:
    """Shares that respect L3 groups, if those are alike and divide evenly; otherwise none."""
    by_cache: dict[int, list[Core]] = {}
    for core in cores:
        by_cache.setdefault(core.l3, []).append(core)
    groups = list(by_cache.values())
    smallest, largest = min(map(len, groups)), max(map(len, groups))
    if 4 * smallest < 3 * largest:
        return []
    if len(groups) % count == 0:
        return [[core for group in block for core in group] for block in blocks(groups, count)]
    if count % len(groups) == 0 and smallest >= count // len(groups):
        return [share for group in groups for share in blocks(group, count // len(groups))]
    return []


def _split_threads(cores: Sequence[Core], count: int) -> list[list[int]]:
    cpus = [cpu for core in cores for cpu in core.cpus]
    if count > len(cpus):
        return [[cpus[share * len(cpus) // count]] for share in range(count)]
    sharers = [1] * len(cores)
    left = count - len(cores)
    while left:
        for position, core in enumerate(cores):
            if left and sharers[position] < len(core.cpus):
                sharers[position] += 1
                left -= 1
    return [
        list(share)
        for core, n in zip(cores, sharers, strict=True)
        for share in blocks(core.cpus, n)
    ]

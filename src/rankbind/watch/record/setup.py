"""What a job ran with, folded from what each of its ranks reports. Pure."""

from __future__ import annotations

from ...base.records import TYPE_CHECKING, Record

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from ..evidence import Evidence

_MAX_VARIANTS = 4


class JobSetup(Record):
    """Where ranks differ in a version or a GPU's model, the variants are listed with commas."""

    python: str = ""
    torch: str = ""
    cuda: str = ""
    nccl: str = ""
    driver: str = ""
    gpu: str = ""
    arguments: tuple[str, ...] = ()  # of rank 0, from the script's name on
    settings: tuple[str, ...] = ()  # of rank 0, as NAME=value
    gpus_held: int = 0  # on all nodes together
    gpus_used: int | None = None  # the same; None if that could not be seen in every rank
    most_gpus_used: int | None = None  # on any one node
    workers: int = 0  # the most loader workers that a rank had


def _variants(values: Iterable[str]) -> str:
    return ", ".join(sorted(set(values) - {""})[:_MAX_VARIANTS])


def updated_setup(known: JobSetup | None, ranks: Sequence[Evidence]) -> JobSetup | None:
    """What the ranks no longer report stays as it was."""
    setups = [rank.setup for rank in ranks if rank.setup]
    if not setups:
        return known
    known = known or JobSetup()
    first = next((setup for setup in setups if setup.arguments), known)
    names = ("python", "torch", "cuda", "nccl", "driver", "gpu")
    versions = {n: _variants(getattr(s, n) for s in setups) or getattr(known, n) for n in names}
    known = known._replace(
        **versions,  # type: ignore[arg-type]
        arguments=first.arguments,
        settings=first.settings,
        workers=max(known.workers, *(rank.resources.workers for rank in ranks)),
    )
    return _with_gpus(known, ranks)


def _with_gpus(known: JobSetup, ranks: Sequence[Evidence]) -> JobSetup:
    held: dict[str, int] = {}
    used: dict[str, set[str]] = {}
    is_seen = True
    for rank in ranks:
        setup = rank.setup
        is_seen = is_seen and setup is not None and setup.gpus_used is not None
        if setup:
            used.setdefault(rank.host, set()).update(setup.gpus_used or ())
            held[rank.host] = max(held.get(rank.host, 0), setup.gpus_held, len(used[rank.host]))
    known = known._replace(gpus_held=max(known.gpus_held, sum(held.values())))
    if not is_seen:
        return known
    counts = [len(gpus) for gpus in used.values()]
    return known._replace(
        gpus_used=max(known.gpus_used or 0, sum(counts)),
        most_gpus_used=max(known.most_gpus_used or 0, *counts),
    )

"""The rules for a host that holds the training up with something else."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from ...findings.catalogue import Finding
from .. import stacks
from ..hook.facts_pace import DRAINING, OWN, PAUSED, LineTime
from ..time_split import WAITS_FOR_DEVICE, line_times, lines_of
from . import wording
from .job import Job
from .timed import Timed, about, above, activity, commonest_line, costliest_lines, is_on_all_hosts
from .wording import at, finding, verb, who

_IDLE = 0.15  # the share of the time from which that is worth a finding
_GENERATOR = 0.25
_SHOWN_LINES, _LEAST_SHOWN = 3, 0.03


def host_bound(job: Job, timed: Sequence[Timed]) -> Finding | None:
    with_device = [one for one in timed if one.pace.has_device]
    if idle := above(with_device, _lost, _IDLE):
        numbers = {one.rank.rank for one in idle}
        others = [one for one in with_device if one.rank.rank not in numbers]
        is_all = len(idle) > job.size / 2 or bool(others and is_on_all_hosts(idle, others))
        return _about_host(idle, is_all)
    return None


def generator_bound(job: Job, timed: Sequence[Timed]) -> Finding | None:
    """Without a device, nothing tells lost time from work, unless it goes into making the data."""
    on_cpus = [one for one in timed if not one.pace.has_device]
    if slow := above(on_cpus, _generating, _GENERATOR):
        part = max(_in_generators(slow[0]), key=lambda part: part.seconds)
        share, stack = fmean(map(_generating, slow)), [part.frame]
        what = f"wait for data {share:.0%} of the time{at(stack)}"
        fix = "make the next batches in a background thread, or in a DataLoader with workers"
        (line,) = lines_of([part])
        details = (f"The generator {part.generator} runs between the steps, and {activity(line)}.",)
        return about("loader-bound", job, slow, what, fix, stack)._replace(details=details)
    return None


def _in_generators(one: Timed) -> list[LineTime]:
    """A generator that runs the model is the training loop itself."""
    parts = [part for part in line_times(one.rank) if part.kind == OWN and part.generator]
    loops = {part.generator for part in parts if part.in_model}
    return [part for part in parts if part.generator not in loops]


def _generating(one: Timed) -> float:
    return sum(part.seconds for part in _in_generators(one)) / one.window.seconds


def _lost(one: Timed) -> float:
    """A single pause, such as a first evaluation's set-up, says nothing about the steps to come."""
    pauses = one.share("paused") if one.window.pauses > 1 else 0.0
    return one.on_host + pauses


def _about_host(timed: Sequence[Timed], is_all: bool) -> Finding:
    ranks, share = [one.rank for one in timed], min(fmean(map(_lost, timed)), 1.0)
    kinds = (OWN, PAUSED) if any(one.window.pauses > 1 for one in timed) else (OWN,)
    lines = costliest_lines(timed, *kinds)
    stack = [line.frame for line in lines[:1]]
    subject = (
        verb(ranks, "the GPU idles", "the GPUs idle")
        if is_all
        else f"the {verb(ranks, 'GPU', 'GPUs')} of {who(ranks)} {verb(ranks, 'idles', 'idle')}"
    )
    waits = verb(ranks, "waits", "wait")
    evidence = f"{subject} {share:.0%} of the time and {waits} for the host{at(stack)}"
    details = [
        f"{line.seconds:.0%} of the time: {stacks.place([line.frame])} {activity(line)}."
        for line in lines[:_SHOWN_LINES]
        if line.seconds >= _LEAST_SHOWN
    ]
    sites = wording.location(ranks, stack) if is_all else []
    if lines and lines[0].doing == WAITS_FOR_DEVICE:
        fix = (
            "wait for the GPU less often: keep the values on the GPU, and fetch them together or "
            "only in some steps"
        )
    elif _is_in_model(timed):
        fix = (
            "the host takes longer to run the model than the GPU does, so use larger batches, "
            "torch.compile or CUDA graphs, and keep Python loops and .item() out of the model"
        )
    else:
        fix = "make that line cheaper, or run it less often or in the background"
        waits_at = commonest_line(timed, DRAINING)
        if waits_at and waits_at[0] not in stack:
            details.append(
                f"Just before, the host waits for the GPU in {stacks.place(waits_at)}, so no "
                "queued work is left to hide that time."
            )
            sites += wording.location(ranks, waits_at)
            fix += ", or wait for the GPU less often (.item(), .cpu() and print of a tensor wait)"
        if lines and lines[0].seconds >= 0.05:
            fix += f". Steps can get up to {1 / max(1 - lines[0].seconds, 0.02):.1f} times as fast"
    return finding("host-bound", evidence, fix, () if is_all else ranks, stack, details, sites)


def _is_in_model(timed: Sequence[Timed]) -> bool:
    """As with many small kernels. No gain is promised then, since samples overrate such idling."""
    own = [part for one in timed for part in line_times(one.rank) if part.kind == OWN]
    running = [p for p in own if p.in_model and p.computing > p.seconds / 4]
    return sum(part.seconds for part in running) > sum(part.seconds for part in own) / 2

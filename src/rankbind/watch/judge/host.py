"""The rules for time that is lost on the host: to its own work, to pauses, or for want of CPUs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, median

from ...base.text import count
from ...findings.catalogue import Finding
from .. import stacks
from ..hook.facts_pace import COMPILING, DRAINING, GC, OWN, PAUSED, LineTime
from ..time_split import WAITS_FOR_DEVICE, Timed, lines_of
from . import wording
from .job import Job
from .timed import above, activity, commonest_line, costliest_lines, is_on_all_hosts, mean_share
from .wording import about, at, finding, verb, who

# Shares of the time from which a cause is worth a finding.
_IDLE, _GENERATOR, _QUEUED, _THROTTLED = 0.15, 0.25, 0.2, 0.25
_GC, _PAUSED, _COMPILING = 0.1, 0.15, 0.15
_FEWEST_COLLECTIONS = 3
_FEWEST_COMPILATIONS = 4  # the first steps and an evaluation may compile anew
_SHOWN_LINES, _LEAST_SHOWN = 3, 0.03


def host_bound(job: Job) -> Finding | None:
    with_device = [one for one in job.timed if one.pace.has_device]
    timed = above(with_device, _lost, _IDLE)
    if not timed:
        return None
    is_all = len(timed) > job.size / 2 or is_on_all_hosts(timed, with_device)
    ranks, share = [one.rank for one in timed], min(fmean(map(_lost, timed)), 1.0)
    kinds = (OWN, PAUSED) if any(one.window.pauses > 1 for one in timed) else (OWN,)
    lines = costliest_lines(timed, *kinds)
    stack = [line.frame for line in lines[:1]]
    gpus = verb(ranks, "the GPU", "the GPUs") + ("" if is_all else f" of {who(ranks)}")
    idles, waits = verb(ranks, "idles", "idle"), verb(ranks, "waits", "wait")
    evidence = f"{gpus} {idles} {share:.0%} of the time and {waits} for the host{at(stack)}"
    details: list[wording.Detail] = [
        f"{line.seconds:.0%} of the time: {stacks.place([line.frame])} {activity(line)}."
        for line in lines[:_SHOWN_LINES]
        if line.seconds >= _LEAST_SHOWN
    ]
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
            details += wording.location(ranks, waits_at)
            fix += ", or wait for the GPU less often (.item(), .cpu() and print of a tensor wait)"
        if lines and lines[0].seconds >= 0.05:
            fix += f". Steps can get up to {1 / max(1 - lines[0].seconds, 0.02):.1f} times as fast"
    return finding("host-bound", evidence, fix, ranks, stack, details, blames=not is_all)


def _lost(one: Timed) -> float:
    """A single pause, such as a first evaluation's set-up, says nothing about the steps to come."""
    pauses = one.share("paused") if one.window.pauses > 1 else 0.0
    return one.on_host + pauses


def _is_in_model(timed: Sequence[Timed]) -> bool:
    """Whether the host mostly runs the model. Samples overrate the idling between small kernels."""
    own = [part for one in timed for part in one.line_times() if part.kind == OWN]
    running = [p for p in own if p.in_model and p.computing > p.seconds / 4]
    return sum(part.seconds for part in running) > sum(part.seconds for part in own) / 2


def generator_bound(job: Job) -> Finding | None:
    """Without a device, nothing tells lost time from work, unless it goes into making the data."""
    on_cpus = [one for one in job.timed if not one.pace.has_device]
    if slow := above(on_cpus, _generating, _GENERATOR):
        part = max(_in_generators(slow[0]), key=lambda part: part.seconds)
        share, stack = fmean(map(_generating, slow)), [part.frame]
        what = f"wait for data {share:.0%} of the time{at(stack)}"
        fix = "make the next batches in a background thread, or in a DataLoader with workers"
        (line,) = lines_of([part])
        details = (f"The generator {part.generator} runs between the steps, and {activity(line)}.",)
        return about("loader-bound", job, slow, what, fix, stack, details)
    return None


def _in_generators(one: Timed) -> list[LineTime]:
    """Its time in generators, except one that runs the model, which is the training loop."""
    parts = [part for part in one.line_times() if part.kind == OWN and part.generator]
    loops = {part.generator for part in parts if part.in_model}
    return [part for part in parts if part.generator not in loops]


def _generating(one: Timed) -> float:
    return sum(part.seconds for part in _in_generators(one)) / one.window.seconds


def recompiling(job: Job) -> Finding | None:
    often = [one for one in job.timed if one.window.compiling_steps >= _FEWEST_COMPILATIONS]
    if found := above(often, lambda one: one.share("compiling"), _COMPILING):
        share, window = mean_share(found, "compiling"), found[0].window
        stack = commonest_line(found, COMPILING)
        fix = (
            "run with TORCH_LOGS=recompiles to see which input changes; then pad it to one "
            "shape, or mark its size with torch._dynamo.mark_dynamic"
        )
        what = f"lose {share:.0%} of the time to recompilation{at(stack)}"
        steps = f"{window.compiling_steps:.0f} of the {window.steps:.0f} steps"
        details = (f"The compiler has run again in {steps} after the first.",)
        return about("long-pauses", job, found, what, fix, stack, details)
    return None


def long_pauses(job: Job) -> Finding | None:
    repeated = [one for one in job.timed if one.window.pauses > 1]
    paused = above(repeated, lambda one: one.share("paused"), _PAUSED)
    # Compiling makes much garbage, but only at first, and in a few steps.
    lasting = [one for one in job.timed if one.pace.windows[-2:][0].gc > one.window.gc / 10]
    lasting = [one for one in lasting if one.window.gc_steps >= _FEWEST_COLLECTIONS]
    collecting = above(lasting, lambda one: one.share("gc"), _GC)
    if collecting and not (paused and paused[0].window.paused > collecting[0].window.gc):
        return about_collector(job, collecting)
    if paused:
        share = mean_share(paused, "paused")
        stack = commonest_line(paused, PAUSED)
        length = median(one.window.paused / one.window.pauses for one in paused)
        what = f"lose {share:.0%} of the time in pauses of {length:.1f} s{at(stack)}"
        fix = "do that less often, or in the background, as with an asynchronous checkpoint"
        lines = [line for line in costliest_lines(paused, PAUSED) if line.frame in stack]
        details = tuple(f"That line {activity(line)}." for line in lines)
        return about("long-pauses", job, paused, what, fix, stack, details)
    return None


def about_collector(job: Job, timed: Sequence[Timed]) -> Finding:
    share, stack = mean_share(timed, "gc"), commonest_line(timed, GC)
    what = f"lose {share:.0%} of the time to Python's garbage collector{at(stack)}"
    fix = "call gc.freeze() after the set-up, and collect rarely, on all ranks in the same step"
    return about("long-pauses", job, timed, what, fix, stack)


def cpu_starved(job: Job) -> Finding | None:
    # A host that is short of CPUs costs nothing as long as it keeps its device busy.
    timed = [t for t in job.timed if not t.pace.has_device or t.share("idle") >= _IDLE]
    throttled = [one for one in timed if one.rank.resources.throttled >= _THROTTLED]
    queued = above(timed, lambda one: one.queued, _QUEUED)
    # A rank also queues behind its own workers, which is the loader's cost.
    if throttled or any(one.rank.resources.queued > one.share("loader") for one in queued):
        return about_cpus(job, throttled or queued)
    return None


def about_cpus(job: Job, timed: Sequence[Timed]) -> Finding:
    worst = max((one.rank.resources for one in timed), key=lambda its: (its.throttled, its.queued))
    stack = commonest_line(timed, OWN)
    wanted = max(math.ceil(worst.cpus / max(1 - worst.queued, 0.2)), worst.workers + 1)
    if worst.throttled >= _THROTTLED:
        quota = f"the cgroup's quota of {worst.quota:g} CPUs"
        what = f"run out of {quota} in {worst.throttled:.0%} of its periods"
        needed = math.ceil(max(worst.quota / max(1 - worst.queued, 0.2), worst.quota + 0.1))
        fix = f"raise the CPU limit to {needed} or more, or use fewer threads and workers"
    else:
        cpus = count(worst.cpus, "CPU")
        what = f"queue for a CPU {worst.queued:.0%} of the time, with {cpus} each"
        fix = (
            f"ask for {count(wanted, 'CPU')} a rank (--cpus-per-task={wanted}) that no other "
            "process uses, or use fewer threads and workers"
        )
    return about("cpu-starved", job, timed, what + at(stack), fix, stack)

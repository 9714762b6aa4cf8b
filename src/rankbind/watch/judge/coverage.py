"""Rules about the watching itself: ranks that train apart, and what cannot be seen."""

from __future__ import annotations

from ...findings.catalogue import Finding
from .. import evidence
from .job import Job
from .wording import finding, numbers

_INSIDE = "put `rankbind run --watch` inside the wrapper or container, directly before Python"
# What is hidden and why, and the remedy. The gravest first.
_BLIND = {
    evidence.NO_HOOK: (
        "exits only, and cannot see hangs or lines: a wrapper has replaced PYTHONPATH, a container "
        "hides it, or Python runs with -I, -E or -S",
        f"add to PYTHONPATH instead of replacing it, or {_INSIDE}",
    ),
    evidence.NO_PYTHON: (
        "exits only, and cannot see hangs or lines: no Python with its hook has run there so far",
        f"if the program is Python, {_INSIDE}",
    ),
    evidence.NO_LIBRARY: (
        "crashes, but cannot see who waits for whom: so far they use no torch, JAX or mpi4py",
        "nothing, if the ranks never wait for each other",
    ),
    evidence.NO_RECORDER: (
        "each call, but not when it finishes: torch's flight recorder is off, or does not record "
        "this backend",
        "unset TORCH_FR_BUFFER_SIZE and TORCH_NCCL_TRACE_BUFFER_SIZE, or use the backend nccl",
    ),
    evidence.TOO_MANY_CALLS: (
        "which ranks wait, but no longer each collective: logging so many would take over 1% of "
        "the time. It cannot show where the ranks' calls part, or which GPU is stuck in a kernel",
        "nothing, unless the job hangs; then run it with TORCH_DISTRIBUTED_DEBUG=DETAIL",
    ),
    evidence.GRAPHS: (
        "when a CUDA graph starts, but not how far it gets, so it cannot name a GPU that is slow "
        "or hangs inside one",
        "to find such a GPU, run once without graphs",
    ),
    evidence.TOO_MANY_GROUPS: (
        "the calls of only the first 128 groups and peers of each rank",
        "look at a hang in the others with `rankbind inspect`",
    ),
}


def split_job(job: Job) -> Finding | None:
    apart = [rank for rank in job.ranks if rank.world and rank.world < job.size]
    if not apart or not all(rank.world for rank in job.ranks):
        return None
    worlds = " or ".join(map(str, sorted({rank.world or 0 for rank in apart})[:3]))
    what = (
        f"the job has {job.size} ranks, but {numbers(apart)} formed a process group of {worlds}, "
        "apart from the rest"
    )
    fix = "let init_process_group read RANK and WORLD_SIZE, and start no launcher inside a rank"
    return finding("split-job", what, fix)


def not_watched(job: Job) -> Finding | None:
    for reason, (sees, fix) in _BLIND.items():
        ranks = [rank for rank in job.ranks if rank.blind == reason]
        if ranks and not (reason == evidence.NO_LIBRARY and job.size == 1):
            return finding("not-watched", f"of {numbers(ranks)}, rankbind sees {sees}", fix)
    return None

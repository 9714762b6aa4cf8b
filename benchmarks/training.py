"""training.py [STARTS [WORD]]: CPU DDP on two cores as launched, with the prefix, and hand-tuned.

A shared machine's speed wanders within seconds. So the three jobs live side by side and take turns
of a few steps, and the whole is repeated with new processes to give an interval. WORD picks a row.
"""

import contextlib
import os
import socket
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence

from common import HERE, interleaved, ratio, scratch, table

from rankbind.diagnose.bench.trials import margin_of
from support import local
from support.cluster import MPIS

TURNS = 36
CPUS = sorted(os.sched_getaffinity(0))[:2]
RUN = [local.RANKBIND, "run"]
OPEN_MPI, MPICH = MPIS["openmpi4"].command, MPIS["mpich4"].command
TORCHRUN = ["torchrun", "--nproc-per-node", 2, "--no-python"]


def shell(script: str) -> list[str]:
    return ["bash", "-c", script, "-"]


def exported(rank: str, size: int) -> list[str]:
    """What a job script does without rankbind."""
    meeting = f"MASTER_ADDR=127.0.0.1 MASTER_PORT={local.free_port()}"
    return shell(f'RANK={rank} LOCAL_RANK={rank} WORLD_SIZE={size} {meeting} exec "$@"')


PINNED = shell(
    f'cpus=({CPUS[0]} {CPUS[1]}); OMP_NUM_THREADS=1 exec taskset -c ${{cpus[LOCAL_RANK]}} "$@"'
)


def two_by_hand() -> list[str]:
    return [*shell('n=1 "$@" & n=0 "$@" && wait $!'), *exported("$n", 2)]


def one_by_hand() -> list[object]:
    return [*MPICH("-n", 1), *exported("0", 1)]


WELL_BOUND = OPEN_MPI("-n", 2, "--bind-to", "core")
LAUNCHES = {  # as launched, with the prefix, by hand
    "`mpirun -n 1 torchrun`": (
        [*OPEN_MPI("-n", 1), *TORCHRUN],
        [*OPEN_MPI("-n", 1), *RUN, *TORCHRUN, *RUN],
        [*OPEN_MPI("-n", 1, "--bind-to", "none"), *TORCHRUN, *PINNED],
    ),
    "One rank under MPICH": (
        one_by_hand(),
        [*MPICH("-n", 1), *RUN],
        [*one_by_hand(), "env", "OMP_NUM_THREADS=2"],
    ),
    "Too many threads": (two_by_hand(), [*two_by_hand(), *RUN], [*two_by_hand(), *PINNED]),
    "Already good": (
        [*WELL_BOUND, *exported("$OMPI_COMM_WORLD_RANK", 2)],
        [*WELL_BOUND, *RUN],
        [*WELL_BOUND, *exported("$OMPI_COMM_WORLD_RANK", 2), *PINNED],
    ),
}


@contextlib.contextmanager
def job(launch: list[object]) -> Iterator[Callable[[], float]]:
    """Yields a function that gives the job a turn, and returns its samples/s."""
    with scratch() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(str(folder / "socket"))
        server.listen()
        server.settimeout(local.TIMEOUT)
        process = local.start(*launch, sys.executable, HERE / "training_rank.py", folder / "socket")
        ranks, size = [], 1
        while len(ranks) < size:
            with server.accept()[0] as sock:
                ranks.append(sock.makefile("rwb", 0))
            size = int(ranks[-1].readline())

        def turn() -> float:
            for rank in ranks:
                rank.write(b"!")
            return size * min(float(rank.readline()) for rank in ranks)

        turn()  # to warm up
        yield turn
        for rank in ranks:
            rank.close()
        local.succeeded(local.finish(process))


def compare(launches: tuple[list[object], ...]) -> tuple[float, float, float]:
    """The speed with the prefix, and its ratios to the other two."""
    with contextlib.ExitStack() as jobs:
        turns = {str(n): jobs.enter_context(job(launch)) for n, launch in enumerate(launches)}
        launched, prefixed, tuned = interleaved(turns, TURNS).values()
    return statistics.median(prefixed), ratio(prefixed, launched), ratio(prefixed, tuned)


def interval(ratios: Sequence[float]) -> str:
    mean, margin = statistics.fmean(ratios), margin_of(ratios)
    return f"{mean:.2f} ({mean - margin:.2f} to {mean + margin:.2f})"


def rows(starts: int, word: str) -> Iterator[list[str]]:
    for name, launches in LAUNCHES.items():
        if word not in name:
            continue
        results = (compare(launches) for _ in range(starts))
        speeds, to_launched, to_tuned = zip(*results, strict=True)
        yield [name, f"{statistics.median(speeds):,.0f}", interval(to_launched), interval(to_tuned)]


if __name__ == "__main__":
    os.sched_setaffinity(0, CPUS)
    table(
        ("Launch", "Samples/s with the prefix", "Ratio to as launched", "Ratio to hand-tuned"),
        rows(int(sys.argv[1]) if sys.argv[1:] else 6, "".join(sys.argv[2:3])),
    )

"""CPU DDP samples/s on two cores: as launched, with the prefix, and tuned by hand."""

import os
import re
import statistics
import sys
from collections.abc import Iterator
from functools import partial

from common import interleaved, ratio, table

from support import local
from support.cluster import MPIS

ROUNDS = 9
CPUS = sorted(os.sched_getaffinity(0))[:2]
TRAIN = [sys.executable, local.EXAMPLES / "ddp.py", "--width", 1024, "--batch", 256, "--epochs", 25]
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
TWO_BY_HAND = [*shell('n=1 "$@" & n=0 "$@" && wait $!'), *exported("$n", 2)]
ONE_BY_HAND = [*MPICH("-n", 1), *exported("0", 1)]
WELL_BOUND = OPEN_MPI("-n", 2, "--bind-to", "core")
LAUNCHES = {  # as launched, with the prefix, by hand
    "`mpirun -n 1 torchrun`": (
        [*OPEN_MPI("-n", 1), *TORCHRUN],
        [*OPEN_MPI("-n", 1), *RUN, *TORCHRUN, *RUN],
        [*OPEN_MPI("-n", 1, "--bind-to", "none"), *TORCHRUN, *PINNED],
    ),
    "One rank under MPICH": (
        ONE_BY_HAND,
        [*MPICH("-n", 1), *RUN],
        [*ONE_BY_HAND, "env", "OMP_NUM_THREADS=2"],
    ),
    "Too many threads": (TWO_BY_HAND, [*TWO_BY_HAND, *RUN], [*TWO_BY_HAND, *PINNED]),
    "Already good": (
        [*WELL_BOUND, *exported("$OMPI_COMM_WORLD_RANK", 2)],
        [*WELL_BOUND, *RUN],
        [*WELL_BOUND, *exported("$OMPI_COMM_WORLD_RANK", 2), *PINNED],
    ),
}


def rate(launch: list[object]) -> float:
    output = local.succeeded(local.run(*launch, *TRAIN)).stdout
    return float(re.findall(r"(\d+) samples/s", output)[0])


def spread(values: list[float], beside: list[float]) -> str:
    low, _, high = statistics.quantiles(a / b for a, b in zip(values, beside, strict=True))
    return f"{ratio(values, beside):.2f} ({low:.2f} to {high:.2f})"


def rows() -> Iterator[list[str]]:
    for name, launches in LAUNCHES.items():
        variants = {str(number): partial(rate, launch) for number, launch in enumerate(launches)}
        launched, prefixed, tuned = interleaved(variants, ROUNDS).values()
        speed = f"{statistics.median(prefixed):,.0f}"
        yield [name, speed, spread(prefixed, launched), spread(prefixed, tuned)]


if __name__ == "__main__":
    os.sched_setaffinity(0, CPUS)
    table(
        ("Launch", "Samples/s with the prefix", "Ratio to as launched", "Ratio to hand-tuned"),
        rows(),
    )

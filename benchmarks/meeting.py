"""Four ranks on two hosts of the test cluster meet: rankbind beside mpi4py. Needs root."""

import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial

from common import Cluster, cluster, interleaved, ratio, table

from support.cluster import MPIS
from support.local import RANKBIND, succeeded

HOSTS = ["node01", "node01", "node02", "node02"]
BROADCAST = "from mpi4py import MPI; MPI.COMM_WORLD.bcast(MPI.Get_processor_name())"
COMMANDS = {"rankbind": [RANKBIND, "run", "true"], "mpi4py": [sys.executable, "-c", BROADCAST]}


def seconds(lab: Cluster, *command: object) -> float:
    start = time.perf_counter()
    succeeded(lab.run("node01", *command))
    return time.perf_counter() - start


def rows(lab: Cluster) -> Iterator[list[str]]:
    for name, mpi in MPIS.items():
        variants = {key: partial(seconds, lab, *mpi.on(HOSTS), *c) for key, c in COMMANDS.items()}
        ours, theirs = interleaved(variants, 15).values()
        medians = (f"{statistics.median(times) * 1000:.0f}" for times in (ours, theirs))
        yield [name, *medians, f"{ratio(ours, theirs):.2f}"]


if __name__ == "__main__":
    with cluster() as lab:
        table(("mpirun", "rankbind, ms", "mpi4py, ms", "Ratio"), rows(lab))

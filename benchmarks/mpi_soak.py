"""mpi_soak.py [RUNS]: MPI_Init after rankbind has spoken PMIx, under Open MPI. Needs root.

The fault that this guards against hangs about one run in twelve, so a single test cannot see it.
"""

import subprocess
import sys

from common import Cluster, cluster, scratch, table

from support import local
from support.cluster import MPIS

HOSTS = ["node01", "node01", "node02", "node02"]
WAYS = {"prefix": [local.RANKBIND, "run"], "init-first": []}


def works(lab: Cluster, name: str, way: str) -> bool:
    with scratch() as folder:
        command = [*MPIS[name].on(HOSTS), *WAYS[way], *local.program("mpi_after", folder, way)]
        try:
            result = local.finish(lab.start("login", *command), timeout=60)
        except subprocess.TimeoutExpired:
            lab.down()  # the only sure end to a hung job
            lab.up()
            return False
        return result.returncode == 0 and len(local.records(folder)) == len(HOSTS)


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 200
    with cluster() as lab:
        cases = [(name, way) for name in ("openmpi5", "openmpi4") for way in WAYS]
        passed = {case: sum(works(lab, *case) for _ in range(runs)) for case in cases}
    rows = ([*case, f"{count} of {runs}"] for case, count in passed.items())
    table(("mpirun", "rankbind as", "Runs that passed"), rows)
    sys.exit(min(passed.values()) < runs)

"""`inspect --job all` on 20 real jobs in the lab, and on up to 1,000 of a pretended Slurm."""

import json
import sys
import time
from collections.abc import Iterator, Sequence

from common import cluster, scratch, table

from support import local
from support.inspected import parts
from support.pretend_slurm import PretendSlurm

REAL_JOBS = 20


def real() -> Iterator[Sequence[object]]:
    with cluster() as lab:
        rank = f"{sys.executable} -c 'import time; print(flush=True); time.sleep(600)'"
        # Unbound, since the lab's nodes tell Slurm of more cores than they have.
        script = f"for n in $(seq {REAL_JOBS}); do srun -n1 --cpu-bind=none {rank} & done; wait"
        jobs = lab.start("login", "bash", "-c", script)
        try:
            for _ in range(REAL_JOBS):
                jobs.stdout.readline()
            for _ in range(3):
                start = time.perf_counter()
                result = lab.run("login", local.RANKBIND, "inspect", "--job=all", "--json")
                seconds = time.perf_counter() - start
                rows = json.loads(result.stdout)["jobs"]
                yield len(rows), sum(row["ranks"] for row in rows), f"{seconds:.1f}"
        finally:
            lab.sh("login", "scancel --user=root")
            local.finish(jobs)


def simulated(jobs: int) -> Sequence[object]:
    """Each has 8 ranks on 2 hosts, and answers in a second. One in ten is stuck."""
    with scratch() as folder:
        slurm = PretendSlurm(folder)
        (folder / "seconds").write_text("1\n")
        for job in range(1, jobs + 1):
            slurm.add(job, parts("mmmm mmmm" if job % 10 else "wwww wwlw", 2))
        start = time.perf_counter()
        result = local.rankbind("inspect", "--job=all", "--json", env=slurm.env)
        seconds = time.perf_counter() - start
        stuck = sum(bool(row["findings"]) for row in json.loads(result.stdout)["jobs"])
        calls = len(slurm.calls("squeue")), len(slurm.calls("srun")), slurm.most_at_once()
    return jobs, stuck, f"{seconds:.1f}", *calls


if __name__ == "__main__":
    table(("Real jobs", "Ranks seen", "Seconds"), real())
    headings = ("Simulated jobs", "Found stuck", "Seconds", "squeue calls", "Steps", "Most at once")
    table(headings, map(simulated, (100, 300, 1000)))

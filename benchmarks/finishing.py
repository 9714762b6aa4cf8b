"""One sbatch through three time limits, random kills and a host's death, in the lab. Needs root.

Of its three hosts one is the spare. The host dies in the last run, as Slurm would have no third
for another. Each limit is brought forward with scontrol, and so is each start after a requeue.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from common import HERE, Cluster

from support import local
from support.requeued import Job

RANK = HERE / "finishing_rank.py"
LIMITS, SAVE_BEFORE = 3, 30
FLAGS = ["--spare-nodes", 1, "--max-restarts", 5, "--hang-timeout", "1m"]
FLAGS += ["--requeue", LIMITS, "--save-before", SAVE_BEFORE]


def wait_for_ranks(folder, state, run, attempt):
    def both():
        paths = [p for p in sorted(folder.glob(f"{state}-{run}-{attempt}-*")) if p.stat().st_size]
        return len(paths) == 2 and {p.name.rpartition("-")[2]: p.read_text() for p in paths}

    return local.wait_until(both, f"attempt {attempt} of run {run}")


def disturbed(cluster, folder, chance):
    """Returns the seconds from the lost host's verdict to the start of the last new rank."""
    command = ["rankbind", "launch", *FLAGS, sys.executable, RANK, folder]
    job = Job(cluster, folder, command, "-N3", "-t3", "--no-kill")
    for run in range(LIMITS):
        host, pid = chance.choice(list(wait_for_ranks(folder, "training", run, 0).items()))
        time.sleep(chance.uniform(0, 2))
        cluster.sh(host, f"kill -KILL {pid}")
        wait_for_ranks(folder, "training", run, 1)
        job.end_in(SAVE_BEFORE + 1)
        job.run_again()
    wait_for_ranks(folder, "training", LIMITS, 0)
    cluster.crash("node02")
    local.wait_until(lambda: "[host-lost]" in job.output, "the verdict")
    verdict_at = time.time()
    began = max(map(float, wait_for_ranks(folder, "began", LIMITS, 1).values()))
    (folder / "hurry").touch()
    local.wait_until(lambda: job.record["end"] == "finished", "the job's end")
    return began - verdict_at


def weights(folder):
    return [path.read_text() for path in sorted(folder.glob("weights-*"))]


def main():
    with tempfile.TemporaryDirectory() as name:
        calm, rough = Path(name, "calm"), Path(name, "rough")
        calm.mkdir()
        rough.mkdir()
        cluster = Cluster(Path(name, "lab"))
        cluster.up()
        try:
            seconds = disturbed(cluster, rough, random.Random(0))
        finally:
            cluster.down()
            print(local.rankbind("report", rough / "report").stdout, flush=True)
        print(f"From the verdict to all ranks running with the spare: {seconds:.1f} s", flush=True)
        (calm / "hurry").touch()
        local.succeeded(local.rankbind("run", "--per-node", 2, sys.executable, RANK, calm))
        is_equal = len(weights(calm)) == 2 and weights(calm) == weights(rough)
        print(f"Weights equal to an undisturbed run's: {'yes' if is_equal else 'NO'}")
        return not is_equal


if __name__ == "__main__":
    sys.exit(main())

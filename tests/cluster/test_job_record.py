"""The morning after a real Slurm job."""

import json
import sys

from support import faults, local
from support.cluster import shell
from support.local import RANKBIND


def test_a_job_that_failed_after_a_requeue(cluster, tmp_path):
    watched = ["srun", RANKBIND, "run", "--watch", "--log-dir", tmp_path / "logs/%j"]
    run = shell("env", *(f"{k}={v}" for k, v in faults.TINY_TORCH.items()), *watched)
    script = f"""
        if [ -z "$SLURM_RESTART_COUNT" ]; then {run} sleep 300; exit; fi
        ! {run} {shell(*faults.command("raise", 1))}"""
    job = cluster.sbatch(tmp_path, ["--requeue", "-N2", "-n2", "-c2"], script)
    local.wait_until(lambda: list(tmp_path.glob(f"logs/{job}/*/record.json")), "the record")
    cluster.sh("login", f"scontrol requeue {job}")
    cluster.finish_requeued(job, tmp_path)

    def report(*flags):
        return local.succeeded(local.rankbind("report", tmp_path / "logs" / job, *flags)).stdout

    record, text = json.loads(report("--json")), " ".join(report().split())
    assert [attempt["number"] for attempt in record["attempts"]] == [0, 1]
    assert text.startswith(f"Job {job}: 2 ranks on 2 nodes") and "status 1 in attempt 1" in text
    assert "rank 1 on node02 raised ValueError: corrupt sample, at faulty.py" in text
    with open(text.partition("Log of rank 1: ")[2].split()[0]) as log:
        assert "corrupt sample" in log.read()


def test_an_array_in_which_one_task_crashes(cluster, tmp_path):
    run = shell("srun", RANKBIND, "run", "--report", tmp_path / "%x/%A_%a.json", sys.executable)
    script = f"""
        {run} -c "assert $SLURM_ARRAY_TASK_ID != 2, 'no such model'" || true
        {run} -c pass"""
    array = cluster.sbatch(tmp_path, ["--array=1-3", "--job-name=sweep", "-n1"], script)
    local.wait_until(lambda: not cluster.sh("login", f"squeue -h -j {array}").strip(), "the array")
    paths = [tmp_path / f"sweep/{array}_{task}.json" for task in (1, 2, 3)]
    first, *others = local.succeeded(local.rankbind("report", *paths)).stdout.splitlines()[-3:]
    assert first.startswith(f"{array}_2  step failed") and "no such model" in first
    assert [row.split()[:2] for row in others] == [[f"{array}_{n}", "finished"] for n in (1, 3)]

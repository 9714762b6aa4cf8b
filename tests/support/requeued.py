"""A batch job whose time limit comes when a test says so."""

import json
import time

from . import local
from .cluster import shell


class Job:
    def __init__(self, cluster, folder, command, *flags):
        self.cluster, self.folder = cluster, folder
        submit = ["sbatch", "--parsable", "-D", folder, "-o", folder / "output", *flags]
        script = f"export RANKBIND_REPORT={folder}/report; {shell(*command)}"
        self.id = local.succeeded(cluster.run("login", *submit, "--wrap", script)).stdout.strip()

    def field(self, name):
        text = self.cluster.sh("login", f"scontrol show job {self.id}")
        return text.partition(f" {name}=")[2].split()[0]

    def wait_for(self, *states):
        def has_come():
            time.sleep(0.2)
            return self.field("JobState") in states

        local.wait_until(has_come, f"the job to be {states}")

    def wait_until_ready(self, ranks, run=0):
        local.wait_until(
            lambda: len(list(self.folder.glob(f"ready-{run}-*"))) == ranks, "the ranks"
        )

    def end_in(self, seconds):
        self.cluster.sh("login", f"scontrol update job={self.id} EndTime=now+{seconds}")

    def run_again(self):
        """Without Slurm's two minutes of delay, but in a later second than its credential's end."""
        self.wait_for("PENDING")
        revoked_by = int(time.time())
        local.wait_until(lambda: int(time.time()) > revoked_by + 1, "a later second")
        self.cluster.sh("login", f"scontrol update job={self.id} StartTime=now")

    def cancel(self):
        self.cluster.sh("login", f"scancel {self.id}")
        self.wait_for("CANCELLED")

    @property
    def output(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("output*")))

    @property
    def record(self):
        return json.loads((self.folder / "report").read_text())

    @property
    def saved(self):
        return [path.read_text() for path in sorted(self.folder.glob("saved-*"))]

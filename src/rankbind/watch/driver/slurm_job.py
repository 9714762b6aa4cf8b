"""What Slurm's controller says of the running job, and its requeue. All goes through scontrol."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping

from ...base.errors import RankbindError
from ...base.text import clip, whole_number
from ..protocol.state import NEVER, PREEMPTED, Limit
from ..record import CANCELLED, REQUEUED, TIME_LIMIT
from . import requeue_logs

TIMEOUT = 20.0  # a busy controller is slow
_BRIEF = 2.0
_ALIVE = ("RUNNING", "SUSPENDED", "CONFIGURING", "SIGNALING", "RESIZING", "STOPPED")


def fields(text: str) -> dict[str, str]:
    """Of `scontrol show job`. Its first line has the job's name, which may be any text."""
    lines = text.partition("\n")[2]
    pairs = re.findall(r"(?<!\S)(\w+)=(\S*)", lines)
    paths = re.findall(r"^ +(StdOut|StdErr)=(.*)$", lines, re.MULTILINE)
    return {**dict(reversed(pairs)), **dict(reversed(paths))}


class SlurmJob:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.id = environ["SLURM_JOB_ID"]
        if "SLURM_ARRAY_TASK_ID" in environ:  # the last task's own id stands for the whole array
            self.id = f"{environ.get('SLURM_ARRAY_JOB_ID')}_{environ['SLURM_ARRAY_TASK_ID']}"
        self.requeued = whole_number(environ.get("SLURM_RESTART_COUNT", "")) or 0
        self._logs: set[str] = set()  # those that the next run would empty

    def _scontrol(self, *words: str, timeout: float = TIMEOUT) -> str:
        try:
            done = subprocess.run(
                ["scontrol", *words],
                env={**self._environ, "SLURM_TIME_FORMAT": "%s"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
                check=False,
            )
        except OSError as error:
            raise RankbindError(f"scontrol cannot start: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise RankbindError(f"scontrol has not answered in {timeout:g} s") from None
        if done.returncode:
            said = clip(os.fsdecode(done.stderr or done.stdout).strip(), 200)
            raise RankbindError(f"`scontrol {' '.join(words)}` has failed: {said}")
        return os.fsdecode(done.stdout)

    def describe(self, timeout: float = TIMEOUT) -> str:
        """Empty if Slurm does not answer."""
        try:
            return self._scontrol("show", "job", self.id, timeout=timeout)
        except RankbindError:
            return ""

    def limit(self, description: str) -> Limit | None:
        job = fields(description)
        if "JobState" not in job:
            return None
        start, end = (whole_number(job.get(name, "")) for name in ("StartTime", "EndTime"))
        fate = self._fate(job)
        if start is None or end is None or (job.get("TimeLimit") == "UNLIMITED" and not fate):
            return Limit(fate=fate)
        return Limit(end - time.time() + time.monotonic(), end - start, fate)

    def _fate(self, job: Mapping[str, str]) -> str:
        state = job["JobState"]
        if (whole_number(job.get("Restarts", "")) or 0) > self.requeued or state == "PENDING":
            return REQUEUED
        if state in _ALIVE:
            return PREEMPTED if whole_number(job.get("PreemptTime", "")) else ""
        return TIME_LIMIT if state == "TIMEOUT" or job.get("Reason") == "TimeLimit" else CANCELLED

    def check(self, save_before: float | None) -> Limit:
        """Raises RankbindError now, for what would fail only at the time limit."""
        if not shutil.which("scontrol"):
            raise RankbindError(
                f"--requeue needs scontrol, and none is on PATH on {os.uname().nodename}",
                "add Slurm's programs to PATH, or put `rankbind run` outside the container",
            )
        try:
            description = self._scontrol("show", "job", self.id)
        except RankbindError as error:
            raise RankbindError(
                f"--requeue cannot reach Slurm: {error.message}",
                "run it where scontrol works, outside any container",
            ) from None
        job, limit = fields(description), self.limit(description) or Limit()
        if job.get("BatchFlag") == "0":
            raise RankbindError(
                f"--requeue: job {self.id} is interactive, and Slurm requeues only batch jobs",
                "submit it with sbatch, or leave --requeue out",
            )
        if job.get("Requeue") == "0":
            raise RankbindError(
                f"--requeue: job {self.id} may not be requeued (Requeue=0), because of "
                "--no-requeue or the site's default",
                "submit it with `sbatch --requeue`",
            )
        if save_before and limit.ends_at < NEVER and save_before >= limit.length:
            raise RankbindError(
                f"--save-before is {save_before:g} s, but job {self.id} has only "
                f"{limit.length:g} s in all, so it would never train",
                "save later, or ask for more time",
            )
        self._find_logs(job)
        return limit

    def _find_logs(self, job: Mapping[str, str]) -> None:
        mode = self._environ.get("SLURM_OPEN_MODE", "")
        appends = mode.startswith("a") or bool(
            not mode and re.search(r"JobFileAppend\s*= (1|[Yy])", self._scontrol("show", "config"))
        )
        named = [path for path in (job.get("StdOut"), job.get("StdErr")) if path]
        self._logs = requeue_logs.at_risk(self._environ, named, appends)

    def set_logs_aside(self) -> None:
        while self._logs:
            requeue_logs.set_aside(self._logs.pop(), self.requeued)

    def requeue(self) -> str:
        """Returns the job's fate, which another may have settled. Raises RankbindError.

        Slurm would also requeue a job that was cancelled a moment ago, so it is asked first.
        """
        fate = (self.limit(self.describe()) or Limit()).fate
        if fate != CANCELLED:
            self.set_logs_aside()
        if fate in (CANCELLED, REQUEUED):
            return fate
        try:
            self._scontrol("requeue", self.id)
        except RankbindError:
            # The requeue ends all of the job's processes, and may end scontrol too.
            if (self.limit(self.describe()) or Limit()).fate != REQUEUED:
                raise
        return REQUEUED

    def forbid_requeue(self) -> None:
        """Lightning requeues the job at the signal to save, and would do so for ever."""
        self._scontrol("update", f"JobId={self.id}", "Requeue=0", timeout=_BRIEF)

"""What Slurm's controller says of the running job, and its requeue. All goes through scontrol."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ...base import hostlist
from ...base.errors import RankbindError
from ...base.text import clip, say, whole_number
from ...launchers import allocations
from ..protocol.state import NEVER, PREEMPTED, Limit
from ..record import CANCELLED, REQUEUED, TIME_LIMIT
from . import requeue_logs
from .job_notes import JobNotes

TIMEOUT = 20.0  # a busy controller is slow
_BRIEF = 2.0
_ALIVE = ("RUNNING", "SUSPENDED", "CONFIGURING", "SIGNALING", "RESIZING", "STOPPED")


def fields(text: str, job_id: str) -> dict[str, str]:
    """Of `scontrol show job`. For the task that has its array's id, that lists the whole array."""
    jobs = re.split(r"^(?=JobId=\d)", text, flags=re.MULTILINE)
    own = next((job for job in jobs if job.startswith(f"JobId={job_id} ")), "")
    lines = own.partition("\n")[2]  # the first has the job's name, which may be any text
    pairs = re.findall(r"(?<!\S)(\w+)=(\S*)", lines)
    paths = re.findall(r"^ +(StdOut|StdErr|WorkDir)=(.*)$", lines, re.MULTILINE)
    return {**dict(reversed(pairs)), **dict(reversed(paths))}


def admit(save_before: float | None, is_whole: bool, bad_hosts: Sequence[str]) -> SlurmJob:
    """Our job, if --requeue can work in it. Raises RankbindError if not."""
    allocation = allocations.find(os.environ)
    if allocation is None or allocation.scheduler != "slurm" or not allocation.job_id:
        where = f"this one is {allocation.scheduler}'s" if allocation else "SLURM_JOB_ID is not set"
        raise RankbindError(
            f"--requeue works only in a Slurm job, and {where}",
            "submit the job with sbatch, or leave --requeue out",
        )
    if not is_whole:
        raise RankbindError(
            "--requeue needs the ranks to agree, and they have held no roll call",
            "leave out --meet off",
        )
    job = SlurmJob(os.environ, bad_hosts)
    job.check(save_before)
    return job


class SlurmJob:
    def __init__(self, environ: Mapping[str, str], bad_hosts: Sequence[str] = ()) -> None:
        """`bad_hosts` are those that spares have replaced."""
        self._environ, self._bad_hosts = environ, bad_hosts
        self.id = self._id_for_changes = environ["SLURM_JOB_ID"]
        if self.id == environ.get("SLURM_ARRAY_JOB_ID"):  # this id stands for the whole array
            self._id_for_changes = f"{self.id}_{environ.get('SLURM_ARRAY_TASK_ID')}"
        # How often the job has been requeued, by anyone. The variable may be inherited from the
        # job that submitted this one, so `check` asks Slurm.
        self.restarts = whole_number(environ.get("SLURM_RESTART_COUNT", "")) or 0
        self.requeued = 0  # by --requeue
        self.first_limit = Limit()
        self.trained_since: float | None = None  # the first step of an earlier run
        self._job: Mapping[str, str] = {}
        self._notes: JobNotes  # from `check` on
        self._step = f"{os.uname().nodename}-{os.getpid()}"
        # Tells this step from the job's others in every run. Its arguments may hold a date.
        pairs = itertools.pairwise(sys.argv)
        scripts = [os.path.basename(w) for flag, w in pairs if flag == "-m" or w.endswith(".py")]
        self._command = zlib.crc32(os.fsencode(" ".join(scripts)))
        self._logs: set[str] = set()  # those that the next run would empty
        self._tee_logs: set[str] = set()
        self.has_forbidden = False  # that the job be requeued by anyone but us

    def _scontrol(self, *words: str, timeout: float = TIMEOUT) -> str:
        # scontrol inherits this mask, and so outlives the SIGTERM that a requeue sends to all.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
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
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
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
        job = fields(description, self.id)
        if "JobState" not in job:
            return None
        start, end = (whole_number(job.get(name, "")) for name in ("StartTime", "EndTime"))
        fate = self._fate(job)
        if start is None or end is None or (job.get("TimeLimit") == "UNLIMITED" and not fate):
            return Limit(fate=fate)
        return Limit(end - time.time() + time.monotonic(), end - start, fate)

    def _fate(self, job: Mapping[str, str]) -> str:
        state = job.get("JobState", "RUNNING")  # `job` is empty if Slurm has not answered
        if (whole_number(job.get("Restarts", "")) or 0) > self.restarts or state == "PENDING":
            return REQUEUED
        if state in _ALIVE:
            return PREEMPTED if whole_number(job.get("PreemptTime", "")) else ""
        return TIME_LIMIT if state == "TIMEOUT" or job.get("Reason") == "TimeLimit" else CANCELLED

    def check(self, save_before: float | None) -> None:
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
        job = self._job = fields(description, self.id)
        self.restarts = whole_number(job.get("Restarts", "")) or 0
        limit = self.first_limit = self.limit(description) or Limit()
        self._notes = self._notes_of(job)
        if job.get("BatchFlag") == "0":
            raise RankbindError(
                f"--requeue: job {self.id} is interactive, and Slurm requeues only batch jobs",
                "submit it with sbatch, or leave --requeue out",
            )
        if job.get("Requeue") == "0" and not self._is_forbidden_by_us():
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
        self._read_notes(self._notes)

    def _notes_of(self, job: Mapping[str, str]) -> JobNotes:
        notes = JobNotes(job.get("WorkDir", ""), self.id)
        if job.get("Restarts") == "0":
            notes.forget_before(whole_number(job.get("StartTime", "")) or 0)
        return notes

    def notes(self) -> JobNotes | None:
        """For `launch`, which makes no `check`. None if Slurm does not answer."""
        job = fields(self.describe(), self.id)
        return self._notes_of(job) if job else None

    def _read_notes(self, notes: JobNotes) -> None:
        for run in range(self.restarts):
            notes.remove("step", run)
        if not notes.add("step", self.restarts, self._step):
            self.requeued = self.restarts  # with no place for notes, every requeue must count
            return
        self.requeued = len({*notes.find("counted")} & {*map(str, range(self.restarts))})
        earlier = (notes.find("trained", self._command, run) for run in range(self.restarts))
        times = (whole_number(time) for found in earlier for time in found)
        self.trained_since = min(filter(None, times), default=None)

    def note_training(self, since: float) -> str:
        """Remember for the job's next run that this one has made steps."""
        self._notes.add("trained", self._command, self.restarts, round(since))
        return ""

    def count_requeue(self) -> None:
        """If this run ends in a requeue, it is for the time limit, even if the script makes it."""
        self._notes.add("counted", self.restarts)

    def other_steps(self) -> int:
        """How many of the job's steps with --requeue are still at work."""
        return len({*self._notes.find("step", self.restarts)} - {self._step})

    def end_step(self, is_for_good: bool = False) -> None:
        """`is_for_good`: the script has finished or failed, so it has nothing to resume."""
        self._notes.remove("step", self.restarts, self._step)
        if is_for_good:
            self._notes.remove("trained", self._command)

    def is_first_to_requeue(self) -> bool:
        """Also true where no note can be made."""
        is_new = self._notes.add("requeuing", self.restarts)
        return is_new or str(self.restarts) not in self._notes.find("requeuing")

    def _find_logs(self, job: Mapping[str, str]) -> None:
        mode = self._environ.get("SLURM_OPEN_MODE", "")
        appends = mode.startswith("a") or bool(
            not mode and re.search(r"JobFileAppend\s*= (1|[Yy])", self._scontrol("show", "config"))
        )
        named = [path for path in (job.get("StdOut"), job.get("StdErr")) if path]
        self._logs = requeue_logs.at_risk(self._environ, named, appends)
        self._tee_logs = requeue_logs.emptied_by_tee(self.id)
        for path in sorted(self._tee_logs):
            say(f"warning: tee will empty {path} when the job runs again. Fix: use `tee -a`.")

    def _set_logs_aside(self) -> None:
        while self._logs:
            requeue_logs.set_aside(self._logs.pop(), self.restarts)
        while self._tee_logs:
            requeue_logs.set_aside(self._tee_logs.pop(), self.restarts, by_copy=True)

    def requeue(self) -> Limit:
        """Returns the job's fate, which someone else may have settled, or Slurm's refusal.

        Slurm would also requeue a job that was cancelled a moment ago, so it is asked first.
        """
        job = fields(self.describe(), self.id)
        fate = self._fate(job)
        if fate != CANCELLED:
            self._set_logs_aside()
        if fate in (CANCELLED, REQUEUED):
            return Limit(fate=fate)
        try:
            if job.get("Requeue") == "0" and self._is_forbidden_by_us():
                self._update("Requeue=1", TIMEOUT)
            self._scontrol("requeue", self._id_for_changes)
        except RankbindError as error:
            # Another step, or the script itself, may have requeued it meanwhile.
            if self._fate(fields(self.describe(), self.id)) != REQUEUED:
                return Limit(refusal=error.message)
        self._exclude_bad_hosts()
        return Limit(fate=REQUEUED)

    def expect_requeue(self, forbids_others: bool) -> str:
        """Lightning and submitit requeue the job as soon as they have saved, without any count.

        This runs in a background process, so it returns "forbidden" for `has_forbidden`.
        """
        self.count_requeue()
        if not (forbids_others or self.other_steps()):
            return ""
        self._notes.add("forbidden", self.restarts)
        with suppress(RankbindError):
            self._update("Requeue=0")
        return "forbidden"

    def _is_forbidden_by_us(self) -> bool:
        """Whether this step or another has set Requeue=0, and not the user."""
        return self.has_forbidden or str(self.restarts) in self._notes.find("forbidden")

    def after_signal(self, description: str) -> Limit | None:
        """The same SIGTERM stands for a cancel, the time limit, a preemption and a requeue."""
        limit = self.limit(description)
        if limit and limit.fate == REQUEUED:
            # These may block the caller: the job is ending, and they must be done before it exits.
            self._set_logs_aside()
            self._exclude_bad_hosts()
        return limit

    def _exclude_bad_hosts(self) -> None:
        """Slurm allows it only once the job is pending. It must still be able to start."""
        job, bad, self._bad_hosts = self._job, self._bad_hosts, ()
        if not bad or job.get("ReqNodeList", "(null)") != "(null)":
            return
        with suppress(RankbindError):
            earlier = job.get("ExcNodeList", "(null)")
            excluded = {*bad, *(hostlist.expand(earlier) if earlier != "(null)" else ())}
            partition = self._scontrol(
                "show", "partition", job.get("Partition", ""), timeout=_BRIEF
            )
            total = re.search(r"TotalNodes=(\d+)", partition)
            needed = whole_number(job.get("NumNodes", "").partition("-")[0])
            if total and needed and int(total[1]) - len(excluded) >= needed:
                self._update(f"ExcNodeList={','.join(sorted(excluded))}")

    def _update(self, setting: str, timeout: float = _BRIEF) -> None:
        self._scontrol("update", f"JobId={self._id_for_changes}", setting, timeout=timeout)

"""`launch --spare-nodes`: we stay, and start the job again where a spare must replace a host.

The ranks' parents restart on the same hosts by themselves. They end their step only when a host is
lost or has proved bad, and the job's record tells us which.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time

from ..base.errors import RankbindError, UsageError
from ..base.hints import Mapping, Sequence
from ..base.options import Options
from ..base.text import count, say
from ..launchers import allocations
from ..meeting.wire import random_word
from ..startup.supervised import with_job_id
from ..supervisor.processes import adopt_orphans, own_children, signal_trees
from ..watch import policy, record_file, step_variable
from ..watch import record as records
from ..watch.driver import notifier
from ..watch.driver.slurm_job import SlurmJob
from ..watch.record import JobRecord
from . import hosts, reach, start
from .launch import Launch, prepare

_RESTARTS_PER_SPARE = 2  # a host that is not lost must fail twice to be left out


class SpareLaunch:
    def __init__(self, words: Sequence[str], options: Options, flags: Mapping[str, str]) -> None:
        self._words, self._options = words, options
        site = hosts.choose(options, os.environ)
        self._site = site._replace(hosts=hosts.naming_this_host(site.hosts, os.uname().nodename))
        slots = self._site.hosts.slots
        if len(slots) <= options.spare_nodes:
            raise UsageError(
                f"--spare-nodes {options.spare_nodes} leaves none of the "
                f"{count(len(slots), 'host')} to run on",
                "ask for more hosts, or for fewer spares",
            )
        is_requeued = options.requeue and not options.dry_run and "SLURM_JOB_ID" in os.environ
        self._notes = SlurmJob(os.environ).notes() if is_requeued else None
        # Slurm may give a requeued job the same hosts. Those that were bad use up spares at once.
        known_bad = self._notes.find("bad-host") if self._notes else []
        self._left_out = [host for host in slots if host in known_bad][: options.spare_nodes]
        for host in self._left_out:
            say(f"{host} stays left out, as it was before the requeue")
        good = [host for host in slots if host not in self._left_out]
        needed = len(slots) - options.spare_nodes
        self._active = {host: slots[host] for host in good[:needed]}
        self._spares = good[needed:]
        self._attempt = 0
        self._restarts = options.max_restarts
        if options.source("max_restarts") == "default":
            self._restarts = _RESTARTS_PER_SPARE * options.spare_nodes
        allocation = allocations.find(os.environ)
        self._job = (allocation and allocation.job_id) or None
        path = with_job_id(options.report, self._job or random_word())
        self._path = os.path.abspath(path or f".rankbind-{random_word()}.json")
        if record_file.is_stream(self._path):
            raise UsageError(
                f"--spare-nodes reads the job's record back, and {self._path} is no file",
                "give --report a file that all hosts share",
            )
        self._flags = {**flags, "max-restarts": str(self._restarts)}
        self._flags |= {"watch": "1", "report": self._path.replace("%", "%%")}
        self._stamp = self._stamp_now()  # a record that is there already is another job's
        self._record: JobRecord | None = None

    def next_step(self) -> Launch:
        """The next launch. It gets a new token, so that no rank of an earlier step can join it."""
        options = self._options._replace(token=self._options.token + random_word())
        step = step_variable.LaunchStep(self._attempt, len(self._spares), tuple(self._left_out))
        # A step with a lost host never gives its CPUs back.
        variables = {step_variable.VARIABLE: step.text(), "SLURM_OVERLAP": "1"}
        site = self._site._replace(hosts=self._site.hosts._replace(slots=dict(self._active)))
        launch = prepare(self._words, options, self._flags, {**os.environ, **variables}, site)
        if launch.engine and launch.engine.name == "slurm" and self._site.launcher != "slurm":
            raise UsageError(
                "--spare-nodes through srun needs an allocation that holds the spares too",
                "run it in sbatch or salloc, or give --via mpiexec",
            )
        return launch._replace(variables=launch.variables | variables)

    def run(self, launch: Launch) -> int:
        adopt_orphans()
        inherited = own_children()
        try:
            while True:
                status, is_told = start.run(launch, self._has_lost_a_host)
                record = self._read()
                if record and record.end in step_variable.LAST_ENDS:
                    return status
                if is_told or not status:
                    return self._end(status, is_told)
                orphans = own_children() - inherited  # such as the engine's ssh to a lost host
                signal_trees(orphans, signal.SIGKILL)
                for pid in orphans:
                    with contextlib.suppress(ChildProcessError):
                        os.waitpid(pid, os.WNOHANG)
                if not self._replace_hosts(launch):
                    return self._end(status, is_told)
                launch = self.next_step()
        except KeyboardInterrupt:
            return self._end(130, is_told=True)
        finally:
            if not self._options.report:
                with contextlib.suppress(OSError):
                    os.unlink(self._path)

    def _stamp_now(self) -> tuple[int, int] | None:
        try:
            facts = os.stat(self._path)
        except OSError:
            return None
        return facts.st_ino, facts.st_mtime_ns

    def _read(self) -> JobRecord | None:
        if (stamp := self._stamp_now()) != self._stamp:
            with contextlib.suppress(RankbindError):
                self._record, self._stamp = record_file.read(self._path), stamp
        return self._record

    def _this_step(self) -> JobRecord | None:
        """The record since the last requeue, unless the step has died before it wrote one."""
        whole = self._read()
        record = whole and records.parted(whole)[1]
        is_current = record and record.attempts and record.attempts[-1].number >= self._attempt
        return record if is_current else None

    def _has_lost_a_host(self) -> bool:
        """Whether a host is lost, and the ranks that can still be reached have been stopped."""
        record = self._this_step()
        if not (record and record.end and record.attempts[-1].ended):
            return False
        verdict = policy.last_verdict(record)
        return bool(verdict and verdict.code == "host-lost")

    def _bad_hosts(self, launch: Launch, record: JobRecord | None) -> dict[str, str] | None:
        """Why each host is bad. Empty if the job can go on where it is, None if it must end."""
        names = list(self._active)

        def ours(host: str) -> str | None:
            position = allocations.position(names, host)
            return None if position is None else names[position]

        verdict = record and policy.last_verdict(record)
        named = policy.bad_hosts(record) if record else {}
        bad = {name: why for host, why in named.items() if (name := ours(host))}
        was_cut_off = bool(verdict and verdict.code == "host-lost")
        # An engine that loses a host may kill the job before there is a verdict.
        if was_cut_off or not (verdict and record and record.attempts[-1].ended):
            suspects = filter(None, map(ours, verdict.hosts)) if verdict else ()
            bad |= dict.fromkeys(reach.lost_hosts(launch, list(suspects)), "it does not answer")
        return bad if bad or was_cut_off or 0 < len(named) <= len(self._spares) else None

    def _replace_hosts(self, launch: Launch) -> bool:
        """False if the job ends here."""
        record = self._this_step()
        bad = self._bad_hosts(launch, record)
        if bad is None:
            return False
        self._begin_record(has_attempt=record is not None)
        attempt = (record.attempts[-1].number if record else self._attempt) + 1
        goes_on = attempt <= self._restarts and len(bad) <= len(self._spares)
        for host, why in bad.items():
            self._left_out.append(host)
            if self._notes and goes_on:
                self._notes.add("bad-host", host)
            if goes_on:
                spare = self._spares.pop(0)
                self._active = {spare if h == host else h: n for h, n in self._active.items()}
                what = f"{spare} takes its place ({count(len(self._spares), 'spare')} left)"
            elif attempt > self._restarts:
                what = "the restarts are used up (--max-restarts)"
            else:
                what = "the spares are used up"
            exclude = f"--exclude={','.join(self._left_out)}"
            self._say(f"{host} is left out, as {why}; {what}. For later jobs: {exclude}")
        if goes_on:
            self._say(f"restarting all ranks: restart {attempt} of at most {self._restarts}")
            self._attempt = attempt
            self._save(ended=None, end=None, status=None)
        return goes_on

    def _begin_record(self, has_attempt: bool) -> None:
        """Take over the record, and close its last attempt, which a killed step leaves open."""
        now = records.clock_time(time.time())
        record = self._record or JobRecord(self._job, now)
        last = record.attempts[-1] if has_attempt else None
        last = last or records.Attempt(record.first_attempt + self._attempt, now)
        if last.end in (None, records.CANCELLED):  # by the engine, for the lost host
            last = last._replace(ended=last.ended or now, end=records.FAILED)
            record = record._replace(end=None, status=None)
        earlier = record.attempts[:-1] if has_attempt else record.attempts
        self._record = record._replace(attempts=(*earlier, last))

    def _say(self, text: str) -> None:
        assert self._record
        say(text)
        now, attempt = records.clock_time(time.time()), self._record.attempts[-1].number
        self._record = records.with_event(self._record, records.Event(now, text, attempt))

    def _save(self, **ending: str | int | None) -> None:
        assert self._record
        record = self._record = self._record._replace(**ending)  # type: ignore[arg-type]
        in_logs = [os.path.join(record.logs, records.FILE_NAME)] if record.logs else []
        for path in (self._path, *in_logs):
            try:
                record_file.write(path, record_file.render(record))
            except OSError as error:
                say(f"warning: cannot write the report {path}: {error.strerror}")
        self._stamp = self._stamp_now()

    def _end(self, status: int, is_told: bool) -> int:
        now = records.clock_time(time.time())
        record = self._record = self._record or JobRecord(self._job, now)
        if status and not is_told and record.status:  # the engine's status may be from our kill
            status = record.status
        end = records.CANCELLED if is_told else records.FAILED if status else records.FINISHED
        self._save(ended=now, end=record.end or end, status=status)
        if self._options.notify:
            notifier.warn(notifier.run_command(self._options.notify, self._record))
        return status

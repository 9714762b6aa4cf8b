"""A requeued job opens its logs anew, which empties them. So they are renamed before."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from ...base import files, procfs
from ...base.errors import RankbindError
from ...base.records import Record
from ...base.text import say


class _File(Record):
    path: str
    is_stream: bool  # the process's stdout or stderr
    appends: bool


def at_risk(environ: Mapping[str, str], job_logs: Sequence[str], slurm_appends: bool) -> set[str]:
    """`job_logs` are sbatch's own. Raises RankbindError for one that cannot be kept."""
    sruns = _sruns(environ["SLURM_JOB_ID"])
    own, theirs = list(_written_by(os.getpid())), [f for pid in sruns for f in _written_by(pid)]
    # Slurm opens its files for appending even where it has emptied them. A shell's `>` does not.
    logs = {file.path for file in (*own, *theirs) if file.is_stream and not file.appends}
    if slurm_appends:
        return logs
    slurms = set(map(os.path.realpath, job_logs))
    if not any(re.search("--open-mode[= ]a", " ".join(procfs.command(pid))) for pid in sruns):
        slurms |= {file.path for file in theirs if not file.is_stream}  # `srun --output`
        for file in own if "SLURM_STEP_ID" in environ else ():
            if file.is_stream and file.path not in slurms:
                raise _refusal(f"each task's own log, such as {file.path},")
    for path in slurms:
        if os.path.isfile(path) and os.access(os.path.dirname(path), os.W_OK):
            logs.add(path)
        elif os.path.isfile(path) or not os.path.exists(path):
            raise _refusal(path)
    return logs


def _refusal(what: str) -> RankbindError:
    return RankbindError(
        f"--requeue: Slurm would empty {what} at a requeue, and it cannot be set aside from "
        f"{os.uname().nodename}",
        "submit the job with `sbatch --open-mode=append`",
    )


def _sruns(job: str) -> list[int]:
    """The batch script runs on the job's first host, as rank 0 does."""
    pids = (pid for pid in files.numbered("/proc") if procfs.name(pid) == "srun")
    return [pid for pid in pids if (procfs.environ(pid) or {}).get("SLURM_JOB_ID") == job]


def _written_by(pid: int) -> Iterator[_File]:
    for descriptor in procfs.descriptors(pid):
        path = os.path.realpath(f"/proc/{pid}/fd/{descriptor}")
        facts = files.table(files.read(f"/proc/{pid}/fdinfo/{descriptor}"))
        flags = int(facts.get("flags", "0"), 8)
        if flags & os.O_WRONLY and os.path.isfile(path):
            yield _File(path, descriptor in (1, 2), bool(flags & os.O_APPEND))


def set_aside(path: str, number: int) -> None:
    """Its writer goes on in the renamed file, and the next run gets a new one."""
    while os.path.lexists(f"{path}.{number}"):
        number += 1
    try:
        os.rename(path, f"{path}.{number}")
        say(f"this log is kept as {path}.{number}, as the next run would empty it")
    except OSError as error:
        say(f"warning: cannot keep {path} from being emptied: {error.strerror}")

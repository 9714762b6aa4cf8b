"""A requeued job opens its logs anew, which empties them. So they are set aside before."""

from __future__ import annotations

import fnmatch
import os
import re
import shutil
from collections.abc import Mapping, Sequence

from ...base import procfs
from ...base.errors import RankbindError
from ...base.text import say
from .open_files import OpenFile, written_by

_LARGEST_COPY = 200 << 20  # bytes; copying more could delay the requeue past the limit


def at_risk(environ: Mapping[str, str], job_logs: Sequence[str], slurm_appends: bool) -> set[str]:
    """`job_logs` are sbatch's own. Raises RankbindError for one that cannot be kept."""
    sruns = _programs("srun", environ["SLURM_JOB_ID"])
    own = _plain_files(os.getpid())
    theirs = {pid: _plain_files(pid) for pid in sruns}
    streams = [file for held in (own, *theirs.values()) for file in held if file.is_stream]
    # Slurm opens its files for appending even where it has emptied them. A shell's `>` does not.
    logs = {file.path for file in streams if not file.appends}
    if slurm_appends:
        return logs
    slurms = set(map(os.path.realpath, job_logs))
    if not any(re.search("--open-mode[= ]a", " ".join(procfs.command(pid))) for pid in sruns):
        slurms |= {path for pid, held in theirs.items() for path in _outputs_of_srun(pid, held)}
        for file in own if "SLURM_STEP_ID" in environ else ():
            if file.is_stream and file.path not in slurms:
                raise _refusal(f"each task's own log, such as {file.path},")
    for path in slurms:
        if os.path.isfile(path) and os.access(os.path.dirname(path), os.W_OK):
            logs.add(path)
        elif os.path.isfile(path) or not os.path.exists(path):
            raise _refusal(path)
    return logs


def emptied_by_tee(job: str) -> set[str]:
    """The files of each `tee` in the job that has no `-a`."""
    held = (file for pid in _programs("tee", job) for file in _plain_files(pid))
    return {file.path for file in held if not (file.appends or file.is_stream)}


def _outputs_of_srun(pid: int, held: Sequence[OpenFile]) -> list[str]:
    """Those of `srun --output` and `--error`. srun also holds all that the batch script holds."""
    line, environ = "\0" + "\0".join(procfs.command(pid)), procfs.environ(pid) or {}
    named = re.findall(r"\0(?:-[A-Za-z]*?[oe]\0?|--(?:ou?t?p?u?t?|err?o?r?)[=\0])([^\0]+)", line)
    named += [environ[name] for name in ("SRUN_OUTPUT", "SRUN_ERROR") if name in environ]
    patterns = [re.sub(r"%\d*[A-Za-z]|\[", "*", os.path.basename(name)) for name in named]
    inherited = {(file.descriptor, file.path) for file in written_by(procfs.parent(pid))}
    return [
        file.path
        for file in held
        if not file.is_stream
        and (file.descriptor, file.path) not in inherited
        and any(fnmatch.fnmatchcase(os.path.basename(file.path), name) for name in patterns)
    ]


def _refusal(what: str) -> RankbindError:
    return RankbindError(
        f"--requeue: Slurm would empty {what} at a requeue, and it cannot be set aside from "
        f"{os.uname().nodename}",
        "submit the job with `sbatch --open-mode=append`",
    )


def _programs(name: str, job: str) -> list[int]:
    """Those of the job on this host. The batch script runs on its first host, as rank 0 does."""
    pids = (pid for pid in procfs.processes() if procfs.name(pid) == name)
    return [pid for pid in pids if (procfs.environ(pid) or {}).get("SLURM_JOB_ID") == job]


def _plain_files(pid: int) -> list[OpenFile]:
    return [file for file in written_by(pid) if os.path.isfile(file.path)]


def set_aside(path: str, number: int, by_copy: bool = False) -> None:
    """Rename the log, whose writer then goes on in the renamed file. A copy leaves it as it is."""
    while os.path.lexists(f"{path}.{number}"):
        number += 1
    try:
        if by_copy and os.path.getsize(path) > _LARGEST_COPY:
            return
        (shutil.copyfile if by_copy else os.rename)(path, f"{path}.{number}")
        say(f"{path} is kept as {path}.{number}, as the next run would empty it")
    except FileNotFoundError:
        pass  # another step of the job has been first
    except OSError as error:
        say(f"warning: cannot keep {path} from being emptied: {error.strerror}")

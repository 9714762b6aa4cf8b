"""py-spy, if it is installed: it reads a process's stack from outside, without pausing it."""

from __future__ import annotations

import os
import sys

from ...base import files
from ...base.records import Record
from ...base.text import clip
from ..evidence import Frame
from ..hook import frames

_WATCH = "start the job with `rankbind run --watch`"


class Dump(Record):
    stack: tuple[Frame, ...] = ()  # the main thread's
    why_not: str = ""


def dump(pid: int, timeout: float = 10.0) -> Dump:
    import shutil
    import subprocess

    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    program = shutil.which("py-spy", path=folders)
    if program is None:
        return Dump(why_not=f"py-spy is not installed; `pip install py-spy`, or {_WATCH}")
    words = [program, "dump", "--json", "--nonblocking", "--full-filenames", "--pid", str(pid)]
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, errors="replace"
        )
    except OSError as error:
        return Dump(why_not=f"py-spy cannot run: {error.strerror}")
    except subprocess.TimeoutExpired:
        return Dump(why_not=f"py-spy did not answer within {timeout:g} s")
    if stack := _main_thread(pid, done.stdout):
        return Dump(stack)
    if done.returncode == 0:
        return Dump(why_not="py-spy sees no Python code in the main thread")
    return Dump(why_not=_explain(done.stdout + done.stderr))


def _main_thread(pid: int, text: str) -> tuple[Frame, ...]:
    import json

    try:
        for thread in json.loads(text):
            if thread["os_thread_id"] == pid or thread["thread_name"] == "MainThread":
                stack = (Frame(f["filename"], f["line"], f["name"]) for f in thread["frames"])
                return tuple(frame for frame in stack if not frames.is_hook(frame.file))
    except (ValueError, KeyError, TypeError):
        pass
    return ()


def _explain(output: str) -> str:
    said = output.lower()
    if "permission" in said or "not permitted" in said:
        scope = files.read("/proc/sys/kernel/yama/ptrace_scope")
        cause = f" (kernel.yama.ptrace_scope is {scope})" if scope not in (None, "0") else ""
        return f"py-spy may not read the ranks{cause}; {_WATCH}, or have root add `--user`"
    if "python version" in said:
        return "the program is not a Python that py-spy knows; `gdb -p PID` shows other stacks"
    first_line = output.strip().partition("\n")[0]
    return f"py-spy failed with {clip(first_line)!r}; {_WATCH}"

"""py-spy, if it is installed: it reads a process's stack from outside, without pausing it."""

from __future__ import annotations

import os
import sys
import time

from ...base import files
from ...base.hints import Iterable
from ...base.text import clip
from ..evidence import Frame
from ..hook import frames

_FETCH_TIMEOUT = 5.0
_SHORTEST_WAIT = 0.005  # with none at all, `communicate` would give up before it reads anything
_WATCH = "start the job with `rankbind run --watch`"


class Fetch:
    """One run of py-spy, in the background, since a parent's loop must never block."""

    def __init__(self, pid: int, timeout: float = _FETCH_TIMEOUT) -> None:
        import shutil
        from subprocess import DEVNULL, PIPE, Popen

        self.stack: tuple[Frame, ...] = ()  # the main thread's, once it is done
        self.why_not = ""
        self._pid, self._timeout, self._deadline = pid, timeout, time.monotonic() + timeout
        self._process: Popen[str] | None = None
        folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        program = shutil.which("py-spy", path=folders)
        if program is None:
            self.why_not = f"py-spy is not installed; `pip install py-spy`, or {_WATCH}"
            return
        words = [program, "dump", "--json", "--nonblocking", "--full-filenames", "--pid", str(pid)]
        try:
            self._process = Popen(words, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, errors="replace")
        except OSError as error:
            self.why_not = f"py-spy cannot run: {error.strerror}"

    def is_done(self, wait: float = _SHORTEST_WAIT) -> bool:
        from subprocess import TimeoutExpired

        if self._process is None:
            return True
        try:
            output, errors = self._process.communicate(timeout=wait)
        except TimeoutExpired:
            if time.monotonic() < self._deadline:
                return False
            self._process.kill()
            self.why_not = f"py-spy did not answer within {self._timeout:g} s"
        else:
            self.stack = _main_thread(self._pid, output)
            self.why_not = "" if self.stack else _explain(self._process.returncode, output + errors)
        self._process = None
        return True


def are_done(fetches: Iterable[Fetch]) -> bool:
    return sum(not fetch.is_done() for fetch in fetches) == 0  # each must read its output


def dump(pid: int, timeout: float = 10.0) -> Fetch:
    """For a caller that may wait."""
    fetch = Fetch(pid, timeout)
    fetch.is_done(timeout)
    return fetch


def _main_thread(pid: int, text: str) -> tuple[Frame, ...]:
    import json

    try:
        for thread in json.loads(text):
            stack = [Frame(f["filename"], f["line"], f["name"]) for f in thread["frames"]]
            # In another pid namespace, and without `threading`, only its stack shows which it is.
            is_main = thread["os_thread_id"] == pid or thread["thread_name"] == "MainThread"
            if is_main or frames.is_script(stack):
                return tuple(frame for frame in stack if not frames.is_hook(frame.file))
    except (ValueError, KeyError, TypeError):
        pass
    return ()


def _explain(status: int, output: str) -> str:
    if status == 0:
        return "py-spy sees no Python code in the main thread"
    said = output.lower()
    if "permission" in said or "not permitted" in said:
        scope = files.read("/proc/sys/kernel/yama/ptrace_scope")
        cause = f" (kernel.yama.ptrace_scope is {scope})" if scope not in (None, "0") else ""
        return f"py-spy may not read the ranks{cause}; {_WATCH}, or have root add `--user`"
    if "python version" in said:
        return "the program is not a Python that py-spy knows; `gdb -p PID` shows other stacks"
    first_line = output.strip().partition("\n")[0]
    return f"py-spy failed with {clip(first_line)!r}; {_WATCH}"

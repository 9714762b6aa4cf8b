"""Becoming the engine, or staying above one whose exit status would hide the failed rank's."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time

from ..base.errors import shell_status
from ..base.hints import Callable, MutableMapping
from ..process import command
from .launch import Launch
from .request import HOSTFILE, Invocation

_PASSED_ON = {
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2,
    signal.SIGALRM, signal.SIGCONT,
}  # fmt: skip
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_POLL = 0.1
_LAST_WAIT = 1.0  # from SIGTERM to SIGKILL: an engine would wait minutes for a lost host
_STOPPED = (128 + signal.SIGTERM, 128 + signal.SIGKILL)
_FROM_THE_TERMINAL = 0x80  # SI_KERNEL
_PR_SET_PDEATHSIG = 1
_LONGEST_REPORT = 1 << 16


def start(launch: Launch) -> int:
    if launch.engine and launch.engine.reported_statuses and sys.platform == "linux":
        return run(launch)[0]
    os.environ.update(launch.variables)
    words = command_line(launch.invocation, os.environ)
    return command.become(command.find(words[0]), words)


def run(launch: Launch, is_over: Callable[[], bool] | None = None) -> tuple[int, bool]:
    """Returns the status, and whether a signal told us to end. `is_over()` ends the engine."""
    environ = {**os.environ, **launch.variables}
    words = command_line(launch.invocation, environ)
    path = command.find(words[0])
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    prctl = ctypes.CDLL(None).prctl

    def before_exec() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # as if the engine had been killed in our place
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    engine = subprocess.Popen(
        words,
        executable=path,
        env=environ,
        stderr=subprocess.PIPE,
        close_fds=False,
        preexec_fn=before_exec,
    )
    reported: list[int] = []
    relay = threading.Thread(target=_relay, args=(engine, launch, reported))
    relay.start()
    is_told, ended_at = False, None
    while engine.poll() is None:
        received = signal.sigtimedwait(awaited, _POLL) if is_over else signal.sigwaitinfo(awaited)
        if received is None:
            if ended_at is None and not is_told and is_over and is_over():
                ended_at = time.monotonic()
                engine.terminate()
            elif ended_at and time.monotonic() > ended_at + _LAST_WAIT:
                engine.kill()
            continue
        is_told |= received.si_signo in _ENDING
        # The terminal has told the engine too, and srun takes a second Ctrl-C as an abort.
        if received.si_signo != signal.SIGCHLD and received.si_code != _FROM_THE_TERMINAL:
            engine.send_signal(received.si_signo)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    relay.join()
    status = engine.returncode
    return shell_status(status) if status < 0 else culprits_status(status, reported), is_told


def command_line(invocation: Invocation, environ: MutableMapping[str, str]) -> list[str]:
    """Also remove from `environ` the variables that the engine must not see."""
    for name in invocation.unset:
        environ.pop(name, None)
    words = list(invocation.words)
    if invocation.hostfile:
        # A file without a name lasts as long as the engine, and leaves nothing to delete.
        with tempfile.TemporaryFile("w") as file:
            file.write(invocation.hostfile)
            descriptor = os.dup(file.fileno())
        os.set_inheritable(descriptor, True)
        words[words.index(HOSTFILE)] = f"/dev/fd/{descriptor}"
    return words


def culprits_status(engine_status: int, reported: list[int]) -> int:
    """srun returns its tasks' highest status, often that of a task that srun itself has stopped."""
    if engine_status not in _STOPPED or not reported:
        return engine_status
    if reported[0] in _STOPPED:
        return reported[0]
    return max(status for status in reported if status not in _STOPPED)


def _relay(engine: subprocess.Popen[bytes], launch: Launch, reported: list[int]) -> None:
    """Copy the engine's stderr to ours as it comes, and collect what it says of its tasks."""
    assert engine.stderr
    source, unfinished = engine.stderr.fileno(), b""
    while True:
        had_ended = engine.returncode is not None
        if not select.select([source], [], [], 0.2)[0]:
            if had_ended:
                return  # something that it left behind holds the pipe
            continue
        data = os.read(source, 1 << 16)
        if not data:
            return
        lines, _, unfinished = (unfinished[-_LONGEST_REPORT:] + data).rpartition(b"\n")
        if launch.engine and launch.engine.reported_statuses:
            reported += launch.engine.reported_statuses(lines.decode(errors="replace"))
        with contextlib.suppress(OSError):  # a closed stderr must not stop the job
            while data:
                data = data[os.write(2, data) :]

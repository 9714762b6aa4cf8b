"""Turning every signal that can be caught into an event of the loop."""

from __future__ import annotations

import os

from ..base.hints import Callable
from .loop import Loop
from .processes import signal

# Schedulers announce a time limit or a preemption with these. Ranks may be saving in their
# handlers.
NOTICES = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
# The first two cannot be caught. The others stop a background job that uses the terminal, and we
# must stop with it.
_UNTOUCHED = {signal.SIGKILL, signal.SIGSTOP, signal.SIGTTIN, signal.SIGTTOU}
# We could cause these ourselves, and a handler that returns from a real fault is called again for
# ever. They therefore stay blocked, and we poll for them, which also tells who sent them.
_FETCHED = {
    signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGPIPE, signal.SIGXFSZ,
}  # fmt: skip
_FETCH_INTERVAL = 0.5


class Receiver:
    """Calls `deliver` with the signals that have arrived. They stay blocked until `unblock`.

    The handlers stay until we exit, so that a late signal cannot replace the ranks' status.
    """

    def __init__(self, loop: Loop, deliver: Callable[[list[int]], None]) -> None:
        self._loop = loop
        self._deliver = deliver
        self._handled = set(signal.valid_signals()) - _UNTOUCHED - _FETCHED
        self._first_mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._handled | _FETCHED)
        self.ignored = {n for n in self._handled if signal.getsignal(n) == signal.SIG_IGN}
        self._reader, writer = os.pipe()
        os.set_blocking(self._reader, False)
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in self._handled:
            signal.signal(number, lambda *_: None)
        loop.add_reader(self._reader, lambda: deliver(self.take()))
        if hasattr(signal, "sigtimedwait"):
            loop.call_later(_FETCH_INTERVAL, self._fetch)

    def block(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, self._handled)

    def unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._handled)

    def take(self) -> list[int]:
        """The signals that have arrived and have not been delivered yet."""
        try:
            return list(os.read(self._reader, 4096))
        except BlockingIOError:
            return []

    def _fetch(self) -> None:
        self._loop.call_later(_FETCH_INTERVAL, self._fetch)
        while info := signal.sigtimedwait(_FETCHED, 0):
            if info.si_pid != os.getpid():
                self._deliver([info.si_signo])

    def restore_in_child(self) -> None:
        """The command starts with the dispositions and the mask that we started with."""
        signal.set_wakeup_fd(-1)
        for number in self._handled:
            signal.signal(number, signal.SIG_IGN if number in self.ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._first_mask)


def suspend_self() -> None:
    """Stop this process, as SIGTSTP would have done without our handler."""
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)


def die_of(number: int) -> None:
    """Die of the signal that killed the command, so that the launcher or shell sees that cause."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would overwrite the command's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)

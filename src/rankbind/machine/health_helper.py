"""The child process that asks the devices. It reads their state, and then reports the changes."""

from __future__ import annotations

import _thread
import os
import select
import sys
import time

from ..base import files
from ..base.hints import Callable, Iterator
from ..base.text import whole_number
from .health import ASKING, DONE, FAULT

_INTERVAL = 1.0  # seconds between two checks
_STEP = 0.05  # NVML's wait for an Xid cannot watch stdin too, so we wait this long at a time


class _Port:
    """An InfiniBand or RoCE port."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = folder, f"InfiniBand port {name}"
        self._was_active, self._downs = self._is_active(), self._times_down()

    def _is_active(self) -> bool:
        return (files.read(f"{self._folder}/state") or "").endswith("ACTIVE")

    def _times_down(self) -> int | None:
        return whole_number(files.read(f"{self._folder}/counters/link_downed") or "")

    def check(self) -> Iterator[tuple[str, str]]:
        if not self._was_active:
            return  # it has no cable, and the job never used it
        yield ASKING, self._name
        downs = self._times_down()
        if not self._is_active():
            yield FAULT, f"{self._name} went down"
        elif downs is not None and self._downs is not None and downs > self._downs:
            yield FAULT, f"{self._name} went down, and is up again"


def _exit_with_the_parent() -> None:
    """Runs in a thread of its own, because the main thread may be stuck in a driver."""
    poll = select.poll()
    poll.register(0, select.POLLHUP)
    poll.poll()
    os._exit(0)


def _pause(wait_for_xid: Callable[[float], bool] | None) -> int:
    """Waits for the next check, a new Xid or a request. Returns the number of requests read."""
    end, rest = time.monotonic() + _INTERVAL, 0.0
    while not select.select([0], [], [], rest)[0]:
        began = time.monotonic()
        if began >= end or (wait_for_xid and wait_for_xid(_STEP)):
            return 0
        rest = max(0.0, began + _STEP - time.monotonic())  # NVML returns at once on an error
    return len(os.read(0, 4096))


def main() -> None:
    root, listed, *adapters = sys.argv[1:]
    _thread.start_new_thread(_exit_with_the_parent, ())
    # Ports come first, so that a GPU that blocks does not hide them.
    checks = []
    for adapter in adapters:
        folder = f"{root}/sys/class/infiniband/{adapter}/ports"
        checks += [_Port(f"{folder}/{n}", f"{adapter}/{n}").check for n in files.names(folder)]
    wait_for_xid = None
    if listed:
        from .nvidia_health import Gpus

        pairs = (entry.partition("=") for entry in listed.split(","))
        gpus = Gpus({address: int(order) for order, _, address in pairs})
        checks.append(gpus.check)
        wait_for_xid = gpus.collect_xids
    requests = 0
    while True:
        for check in checks:
            for kind, text in check():
                os.write(1, f"{kind} {text}\n".encode())
        os.write(1, f"{DONE} {requests}\n".encode())
        requests += _pause(wait_for_xid)

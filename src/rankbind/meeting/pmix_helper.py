"""PMIx for `init()`: a helper process stays connected, so the library stays out of the program."""

from __future__ import annotations

import atexit
import os
import signal
import subprocess
import sys

from ..base import fields
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from .channel import Channel, helper_command
from .mpi import is_running

if TYPE_CHECKING:
    from .patience import Patience


class PmixHelper(Channel):
    def __init__(self, carries_cards: bool) -> None:
        self.carries_cards = carries_cards
        self._owner = os.getpid()
        self._helper = subprocess.Popen(
            helper_command(__name__), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._ask("connect")

    def _ask(self, action: str, argument: str | None = None) -> str | None:
        assert self._helper.stdin and self._helper.stdout
        try:
            print(
                fields.encode({"do": action, "with": argument}), file=self._helper.stdin, flush=True
            )
            reply = fields.Fields(self._helper.stdout.readline().rstrip("\n"))
        except OSError:
            reply = fields.Fields("")
        if "done" not in reply:
            raise RankbindError(
                reply.get("error", "the PMIx helper has ended"), reply.get("fix", "")
            )
        return reply.get("result")

    def post(self, card: str, patience: Patience) -> None:
        self._ask("post", card)

    def read(self, patience: Patience) -> str | None:
        return self._ask("read")

    def withdraw(self) -> None:
        self._ask("withdraw")

    def job_fact(self, key: str) -> str | None:
        return self._ask("job_fact", key)

    def close(self, status: int = 0) -> None:
        if os.getpid() == self._owner and self._helper.poll() is None:
            self._helper.communicate("do=close\n")

    def outlive(self) -> None:
        atexit.register(self._at_exit)

    def _at_exit(self) -> None:
        """The launcher must see a finalize before the program is gone, but none before MPI's.

        MPI finalizes later than this. The helper then waits for its pipe to close.
        """
        if is_running() and self._helper.stdin:
            os.dup(self._helper.stdin.fileno())  # Python would close its own copy too soon
        else:
            self.close()


def main() -> None:
    from .pmix import Pmix

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # they are meant for the program; we end with it
    pmix = None
    for line in sys.stdin:
        request = fields.Fields(line.rstrip("\n"))
        if request["do"] == "close":
            break
        try:
            if pmix is None:
                pmix, result = Pmix(carries_cards=True), None
            else:
                result = getattr(pmix, request["do"])(
                    *([request["with"]] if "with" in request else [])
                )
            print(fields.encode({"done": True, "result": result}), flush=True)
        except RankbindError as error:
            print(fields.encode({"error": error.message, "fix": error.fix}), flush=True)
    if pmix:
        pmix.close()

"""What the supervisor does when a rank ends. Under --watch a subclass takes over."""

from __future__ import annotations

from ..base.text import signal_name
from . import error_files
from .attempt import Attempt
from .model import Child, Ending
from .processes import signal


class Listener:
    def variables(self, attempt: Attempt, child: Child) -> dict[str, str]:
        """Further environment variables for the child."""
        return {}

    def started(self, attempt: Attempt) -> None:
        """All children have been forked."""

    def signalled(self, attempt: Attempt, number: int) -> None:
        """The supervisor has received and forwarded this signal. The ranks may have ended."""

    def rank_ended(self, attempt: Attempt, ending: Ending) -> None:
        """The other ranks run on until `attempt.stop` is called."""
        if not ending.status or attempt.is_stopping or attempt.has_killed:
            return
        parent = attempt.parent
        message = describe(ending, parent.local_job.host)
        if parent.ended_by in (signal.SIGTERM, signal.SIGINT):
            if ending.status not in (-parent.ended_by, 128 + parent.ended_by):
                attempt.say(message)
            return
        attempt.stop()
        if attempt.running:
            attempt.say(
                f"{message}; the other ranks of this node have {parent.timeout:g} s to stop"
            )
        elif ending.status != -signal.SIGPIPE:  # like a shell, stay silent after `| head`
            attempt.say(message)


def describe(ending: Ending, host: str) -> str:
    if ending.status < 0:
        how = f"was killed by signal {-ending.status} ({signal_name(-ending.status)})"
    else:
        how = f"exited with status {ending.status}"
    details = [error_files.summary(ending.error_file)]
    if ending.log_file:
        details.append(f"see {ending.log_file}")
    text = f"{ending.child.name} {how} on {host}"
    return f"{text} ({'; '.join(filter(None, details))})" if any(details) else text

"""A launcher's own channel, which carries rank 0's contact: its port, token and names."""

from __future__ import annotations

from .deadline import Deadline

MAX_CONTACT = 240  # Hydra's limit is 256


class Channel:
    """This base class is the channel of a launcher that is not asked."""

    carries_contact = False
    needs_parent = False  # whether `close` must be called after the program has ended

    def post(self, contact: str, deadline: Deadline) -> None:
        """Rank 0 only."""

    def read(self, deadline: Deadline) -> str | None:
        """The contact, or None if it is not there yet."""
        return None

    def withdraw(self) -> None:
        """Undo `post`: a later program of the same job must not find this contact."""

    def job_fact(self, key: str) -> str | None:
        """What PMIx knows under this key about the job, or about its rank 0."""
        return None

    def flush_output(self) -> None:
        """Wait, for a limited time, until no rank's `abort` can lose what we have printed.

        Call only while our own program is not running, since it may use the same connection.
        """

    def close(self, status: int = 0) -> None:
        """Call only after the program has ended, with its exit status."""

    def abort(self, status: int) -> None:
        """End the whole job, where the launcher would not do so for one rank's failure."""

    def outlive(self) -> None:
        """Arrange for `close` when this very process is the program."""

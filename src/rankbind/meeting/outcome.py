"""What one member has after the roll call."""

from __future__ import annotations

from ..base.hints import TYPE_CHECKING, Record, Sequence
from .model import Layout, Member

if TYPE_CHECKING:
    from .link import Link
    from .ports import Reservation


class Meeting(Record):
    me: Member
    layout: Layout
    token: str
    members: Sequence[Member] = ()  # known to the server only
    reservation: Reservation | None = None  # of the framework's port, on rank 0
    link: Link | None = None

"""What one member has after the roll call."""

from __future__ import annotations

from ..base.hints import Record, Sequence
from .link import Link
from .model import Layout, Member
from .ports import Reservation


class Meeting(Record):
    me: Member
    layout: Layout
    token: str
    members: Sequence[Member] = ()  # known to the server only
    reservation: Reservation | None = None  # of the framework's port, on rank 0
    link: Link | None = None

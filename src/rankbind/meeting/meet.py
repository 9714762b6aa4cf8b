"""A roll call from start to end. It knows no launcher, and may be held any number of times."""

from __future__ import annotations

from .deadline import Deadline
from .model import Endpoint, Member
from .outcome import Meeting


def meet(endpoint: Endpoint, me: Member, deadline: Deadline, keep_open: bool = False) -> Meeting:
    """Member 0 serves. With `keep_open`, the result has a link between all members."""
    if me.number == 0:
        from .server import Server

        server = Server(endpoint, me)
        return server.answer(server.gather(deadline), keep_open)
    from .client import attend

    return attend(endpoint, me, deadline, keep_open)

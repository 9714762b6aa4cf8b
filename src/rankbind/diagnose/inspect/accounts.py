"""Whose processes `inspect` may look at."""

from __future__ import annotations

import os
import pwd

from ...base.errors import RankbindError, UsageError
from ...base.text import clip, whole_number


def uid(name: str) -> int:
    """A number needs no account: a compute node may not know the names."""
    number = whole_number(name)
    if number is not None and os.geteuid() in (0, number):
        return number
    return find(name).pw_uid


def find(name: str) -> pwd.struct_passwd:
    """By name or number. Only root gets another account than its own."""
    number = whole_number(name)
    try:
        account = pwd.getpwnam(name) if number is None else pwd.getpwuid(number)
    except (KeyError, ValueError, OverflowError):
        raise UsageError(f"there is no user {clip(name)!r} on this host") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise RankbindError(
            f"only root can look at the processes of {account.pw_name}",
            "run this as that user, or as root",
        )
    return account

"""Bind this process, print its messages, and replace it by the user's command."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING
from ..process import command
from . import messages, steps
from .apply import apply

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from ..base.options import Options
    from .model import Spec


def become(
    prepared: steps.Prepared,
    spec: Spec,
    options: Options,
    announces: bool = True,
    before_exec: Callable[[], None] | None = None,
) -> NoReturn:
    applied = apply(spec, options)
    if announces:
        messages.announce(prepared, spec, applied, options)
    if steps.may_split(prepared.seen):
        from . import splits

        if splits.needs_check(prepared.seen, applied.placed.me, options):
            from . import split_check

            split_check.start(applied.placed.me)
    if before_exec:
        before_exec()
    command.become(prepared.seen.command.path, applied.argv)

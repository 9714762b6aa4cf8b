"""`rankbind run`: become the command, or stay as its parent where that is asked or needed."""

from __future__ import annotations

import os

from .. import flags
from ..base.errors import RankbindError
from ..base.hints import Sequence
from ..base.options import Options
from ..launchers.claim import two_agents
from ..process import command, inherited
from . import command_line, identity, steps
from .apply import become
from .model import NODE, Command


def run(words: Sequence[str], options: Options) -> int:
    """Returns only where it stayed as a parent, with the command's status."""
    command.undo_locale_coercion()
    words = command.unprotect(words)
    found = command_line.read(words, options, inherited.fresh(os.environ))
    if _is_placed(found, options):
        command.become(found.path, found.words)
    host, has_agent = identity.this_host(), found.agent is not None
    try:
        claim = identity.identify(os.environ, host, options, os.getpid(), has_agent)
    except RankbindError:
        if has_agent or not found.scripted or options.per_node is not None:
            raise
        # Variables that fit no rank may be meant for the agent in the script.
        claim = identity.identify(os.environ, host, options, os.getpid(), agent=True)
        found = command_line.read(words, options._replace(agent=True), claim.environ)
    shown = () if options.agent else found.shown
    if shown and all(agent.is_conditional for agent in shown) and (claim.local_world_size or 1) > 1:
        # The shell text may let only one of the node's tasks start its agent.
        found = found._replace(agent=None, shown=(), scripted=shown)
    prepared = steps.prepare(claim, found, options)
    seen, meeting, channel = prepared.seen, prepared.meeting, prepared.channel
    starts_ranks = seen.mode == NODE and seen.per_node is not None
    if starts_ranks or options.needs_parent or (channel and channel.needs_parent):
        from .supervised import stay_as_parent

        return stay_as_parent(prepared, starts_ranks)
    if meeting and meeting.reservation:
        meeting.reservation.pass_through_exec()
    return become(prepared, prepared.decision.specs[0], announces=True)


def _is_placed(found: Command, options: Options) -> bool:
    """Whether an outer `rankbind run` has placed this rank, so that we only exec the command.

    A process that is the only rank on its node may still start ranks of its own.
    """
    typed = {source.removeprefix("--") for _, source in options.sources}
    if found.agent or "per-node" in typed:
        placed = inherited.withdraw(os.environ)
        if placed and placed.me.role == "rank" and (placed.me.local_world_size or 1) > 1:
            ranks = placed.me.local_world_size
            raise two_agents(f"rankbind has started {ranks} ranks on this host")
        return False
    placed = inherited.earlier_placement(os.environ)
    if placed is None or placed.me.role != "rank":
        return False
    if typed.isdisjoint(flags.SUPERVISING):
        return True
    # Go on as a supervisor, under the rank that the outer run exported.
    del os.environ[inherited.VARIABLE]
    return False

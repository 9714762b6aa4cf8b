"""Observe, meet and decide, in that order, for `run`, `init()` and `check` alike."""

from __future__ import annotations

from ..base.errors import RankbindError
from ..base.hints import TYPE_CHECKING, Record
from ..base.options import Options
from ..launchers import rows
from ..launchers.claim import Claim
from .channels import LauncherChannel
from .decide import decide
from .model import AGENT, ALONE, Command, Decision, Observation
from .observe import observe

if TYPE_CHECKING:
    from ..meeting.channel import Channel
    from ..meeting.model import Layout
    from ..meeting.outcome import Meeting


class Prepared(Record):
    """The outcome of those three steps."""

    options: Options
    seen: Observation
    meeting: Meeting | None
    layout: Layout | None  # None under an agent, whose numbering stands even after a meeting
    decision: Decision
    channel: Channel | None  # the launcher's, if it was opened; to be closed after the program
    needs_split_check: bool


def prepare(
    claim: Claim, command: Command, options: Options, in_program: bool = False, talks: bool = False
) -> Prepared:
    """With `talks`, an agent's workers hold a roll call too, as they do under --watch."""
    launcher = LauncherChannel(claim, options.timeout, in_program)
    try:
        if options.meet != "off" and not claim.under_agent:
            launcher.complete_claim()
        seen = observe(claim, command, options, launcher.job_fact)
        if seen.mode == ALONE and command.words and not seen.may_spawn:
            from ..frameworks.sources import need_local_rank

            needs = need_local_rank(command.programs)
            seen = seen._replace(command=command._replace(needs_local_rank=needs))
        seen, meeting = _meet(claim, seen, options, launcher, talks or options.needs_link)
        layout = meeting.layout if meeting and not claim.under_agent else None
        seen = seen._replace(network=_network(seen, layout, options))
        decision = decide(seen, layout, options)
        me, needs_check = decision.specs[0].placed.me, False
        if _may_split(seen):
            from . import splits

            seen = seen._replace(doubts=[*seen.doubts, *splits.examine(seen, me, options)])
            needs_check = splits.needs_check(seen, me, options)
        return Prepared(options, seen, meeting, layout, decision, launcher.opened, needs_check)
    except RankbindError:
        # Close the launcher's connection properly, so that it lets every rank print its error.
        if launcher.opened and in_program:
            launcher.opened.outlive()
        elif launcher.opened:
            launcher.opened.close()
        raise


def _may_split(seen: Observation) -> bool:
    """Whether `splits.py` has anything to check. For most launches it is never imported."""
    command, job = seen.command, seen.job
    is_one_per_node = (job.num_nodes or job.world_size) != 1 and (job.local_world_size or 1) == 1
    may_hide_agent = is_one_per_node and not seen.under_agent
    if seen.doubts or command.agent or command.scripted or may_hide_agent:
        return True
    names = rows.of_all("commands") + rows.of_all("submitters")
    return any(program.name.startswith(names) for program in command.programs)


def _meet(
    claim: Claim, seen: Observation, options: Options, launcher: LauncherChannel, talks: bool
) -> tuple[Observation, Meeting | None]:
    has_peers = getattr(claim, claim.size_field) != 1
    if (options.meet == "off" and has_peers) or (claim.under_agent and not talks):
        return seen, None
    agent = seen.command.agent
    if seen.mode == AGENT and agent and (agent.stated.stands_alone or agent.stated.finds_peers):
        return seen, None
    from . import rendezvous, review

    if claim.under_agent:
        meeting = rendezvous.beside_agent(claim, seen, options)
        return seen._replace(run_id=seen.run_id or meeting.layout.run_id), meeting
    if agent and agent.stated.address and not (claim.master_addr or claim.channel or claim.hosts):
        claim.put("master_addr", agent.stated.address, f"{agent.stated.name}'s flags")
    meeting = rendezvous.hold(claim, seen, options, launcher.open)
    return review.learn(claim, seen, meeting, options)


def _network(seen: Observation, layout: Layout | None, options: Options) -> dict[str, str]:
    """Settings for the collectives' sockets, where the defaults would fail."""
    num_nodes = layout.num_nodes if layout else seen.job.num_nodes or 1
    if num_nodes == 1 or options.meet == "off":
        return {}
    if interface := options.interface:
        return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
    if "GLOO_SOCKET_IFNAME" in seen.environ:
        return {}
    from ..meeting.addresses import gloo_interface

    if layout:
        interface = gloo_interface(layout.own_address, layout.master_addr)
    else:
        interface = gloo_interface("", seen.job.master_addr or "")
    return {"GLOO_SOCKET_IFNAME": interface} if interface else {}

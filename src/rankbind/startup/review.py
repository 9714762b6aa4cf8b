"""The launch mistakes that a roll call shows, mostly to its server, which sees every member."""

from __future__ import annotations

import os

from ..base import codec, hostlist, procfs
from ..base.hints import Record, Sequence
from ..base.options import Options
from ..base.text import clip
from ..findings.catalogue import Finding
from ..findings.rules import forgot_srun
from ..launchers.claim import Claim, two_agents
from ..meeting import addresses, wire
from ..meeting.model import Endpoint, Layout, Member, Suspicion
from ..meeting.outcome import Meeting
from .model import AGENT, ALONE, NODE, Command, Observation

_MAX_WORDS = 64
_CERTAIN_AFTER = 10.0  # seconds; a launcher starts its ranks together, so one would have come


class Note(Record):
    """A member's command. It is sent as digests, because its words may hold secrets."""

    words: str = ""
    unnumbered: str = ""  # the same, with the member's own numbers blanked, if that differs
    agent: str = ""  # the agent's `Stated`, encoded
    machine: str = ""
    is_whole_task: bool = False  # the launcher started it directly, so it is the task's only run


def note_of(claim: Claim, command: Command, machine: str) -> str:
    own = {str(n) for n in (claim.rank, claim.local_rank, claim.node_rank) if n is not None}
    words = [os.path.basename(command.words[0]), *command.words[1:_MAX_WORDS]]
    agent = codec.encode(command.agent.stated) if command.agent else ""
    digests = _digests(words)
    unnumbered = _digests([_blanked(word, own, claim.hostname) for word in words])
    is_whole_task = bool(claim.job_id and claim.daemon_pid) and claim.daemon_pid == os.getppid()
    return codec.encode(
        Note(digests, "" if unnumbered == digests else unnumbered, agent, machine, is_whole_task)
    )


def _digests(words: Sequence[str]) -> str:
    return " ".join(wire.digest(word)[:4] for word in words)


def _blanked(word: str, numbers: set[str], host: str) -> str:
    word = word.replace(host, "")
    runs = "".join(char if char.isdigit() else " " for char in word).split()
    letters = "".join(char for char in word if not char.isdigit())
    return " ".join([letters, *("#" if run in numbers else run for run in runs)]) if runs else word


def _different_commands(members: Sequence[Member], noun: str) -> Finding | None:
    """Two jobs that were given the same address would otherwise mix in silence."""
    for member in members:
        if position := first_difference(members[0], member):
            evidence = (
                f"{noun} 0 on {members[0].host} and {noun} {member.number} on {member.host} run "
                f"different commands, from word {position} on"
            )
            fix = "if they are two jobs, give each its own MASTER_PORT or --rdzv-id"
            return Finding("mixed-jobs", evidence, fix)
    return None


def first_difference(first: Member, second: Member) -> int | None:
    """The first word in which two commands differ, from 1. Their own ranks and hosts may differ."""
    if first.note == second.note or not (first.note and second.note):
        return None
    one, other = codec.decode(Note, first.note), codec.decode(Note, second.note)
    if one.is_whole_task and other.is_whole_task:
        return None  # they are certainly one job, and may differ in a seed or the like
    words = one.words.split(), other.words.split()
    blanked = (one.unnumbered or one.words).split(), (other.unnumbered or other.words).split()
    for position in range(max(map(len, words))):
        at = slice(position, position + 1)
        if words[0][at] != words[1][at] and blanked[0][at] != blanked[1][at]:
            return position + 1
    return None


def check_nodes(nodes: list[list[Member]], seen: Observation, options: Options) -> None:
    """Raise if a node has several processes that would each start ranks, or if agents disagree."""
    crowded = next((node for node in nodes if len(node) > 1), None)
    if crowded and seen.mode in (NODE, AGENT) and options.meet != "off":
        raise two_agents(f"{len(crowded)} copies of this command run on {crowded[0].host}")
    if seen.mode == AGENT:
        from ..frameworks.agents import Stated, checks

        agents = []
        for member, *_ in nodes:
            note = codec.decode(Note, member.note or "{}")
            stated = codec.decode(Stated, note.agent or "{}")
            agents.append(checks.AgentNode(member.host, note.machine, member.ranks, stated))
        checks.check(agents)


def learn(
    claim: Claim, seen: Observation, meeting: Meeting, options: Options
) -> tuple[Observation, Meeting]:
    """Add warnings about variables and options that the roll call has shown to be wrong."""
    layout, doubts = meeting.layout, []
    if claim.address_is_users and layout.master_addr != claim.master_addr:
        words = seen.command.words
        if seen.job.role == ALONE and seen.mode != NODE and words and "python" not in words[0]:
            # A shell script may pass the user's MASTER_ADDR to a launcher of its own, so it stays.
            meeting = meeting._replace(layout=layout._replace(master_addr=claim.master_addr or ""))
        elif layout.first_rank == 0 and not hostlist.is_loopback(claim.master_addr or ""):
            evidence = (
                f"{claim.cite('master_addr')} is not the host of rank 0, {seen.host}, so the job "
                f"meets at {layout.master_addr}"
            )
            doubts.append(Finding("stale-variable", evidence, "unset it, or correct it"))
    if astray := _agents_address(claim, seen, layout):
        doubts.append(astray)
    if options.node_rank not in (None, layout.node_rank) and layout.local_rank == 0:
        evidence = (
            f"{options.source('node_rank')}={options.node_rank} is ignored, because under "
            f"{claim.launcher} {seen.host} is node {layout.node_rank}"
        )
        doubts.append(Finding("stale-variable", evidence, "drop it"))
    if meeting.members and (mixed := _different_commands(meeting.members, claim.noun)):
        doubts.append(mixed)
    return seen._replace(own_doubts=doubts), meeting


def _agents_address(claim: Claim, seen: Observation, layout: Layout) -> Finding | None:
    """Warn if the agent's address is not node 0's. It is no error, as it may be forwarded there."""
    agent = seen.command.agent
    if not agent or claim.role != "rank" or claim.row.by_hand or layout.num_nodes == 1:
        return None
    stated = agent.stated
    number = layout.node_rank if stated.node_rank is None else stated.node_rank
    if number or not stated.zero_listens or not stated.address or addresses.is_own(stated.address):
        return None
    evidence = (
        f"{stated.name} is given the address {stated.address}, which is not that of node 0, "
        f"{seen.host}, so the nodes may never find each other"
    )
    return Finding("stale-variable", evidence, "drop the flag, since rankbind sets it")


def suspicion(claim: Claim, endpoint: Endpoint) -> Suspicion | None:
    """A reason, known in advance, why the other members may never arrive."""
    forgotten = forgot_srun(claim.environ, is_no_task=not claim.outer)
    if claim.row.by_hand and claim.role == "rank" and forgotten:
        cause = f"{forgotten.evidence}, with {claim.cite('rank')} and {claim.cite('world_size')}"
        fix = "put `srun` before the command, and unset RANK and WORLD_SIZE"
        return Suspicion(cause, fix, is_certain=_nobody_starts_others)
    address = endpoint.chosen_address
    if claim.num_nodes == 1 or not address or claim.row.says_localhost:
        return None
    fix = f"set MASTER_ADDR to {endpoint.server}'s host, or unset it under a launcher"
    if hostlist.is_loopback(address) and endpoint.loopback:
        cause = f"other hosts cannot reach {claim.cite('master_addr')}"
        return Suspicion(cause, fix, is_urgent=False)
    if addresses.is_own(address):
        return None
    cause = f"{claim.cite('master_addr')} is not an address of this host, {clip(claim.hostname)}"
    if claim.role == "rank" and not claim.row.by_hand and not endpoint.spare_names:
        return Suspicion(cause, fix, is_certain=lambda waited: waited > _CERTAIN_AFTER)
    return Suspicion(cause, fix)  # it may be forwarded to us, and the others may be late


def _nobody_starts_others(waited: float) -> bool:
    """Whether the batch script runs nothing but us, not even an ssh."""
    line = [os.getpid(), *procfs.ancestors(os.getpid())]
    script = next((pid for pid in line if procfs.name(pid) == "slurm_script"), 0)
    if waited < _CERTAIN_AFTER or not script:
        return False
    return set(procfs.descendants([script], procfs.children_by_parent())) <= set(line)

"""Launches that would train separate copies instead of one job. Each is an error."""

from __future__ import annotations

import os
from itertools import pairwise

from ..base import files, procfs
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from ..frameworks import programs
from ..frameworks.words import is_python
from ..launchers import rows
from .model import AGENT, NODE

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from ..base.options import Options
    from ..frameworks.agents.model import Agent
    from ..frameworks.programs import Program
    from ..process.rank import Rank
    from .model import Observation

AGENT_FIX = (
    "put `rankbind run` right before the agent, and drop its --standalone or node count; or add "
    "--meet off if the copies are independent"
)
_PREFIXES = ("rankbind", "rankbind.pyz")
_BUILDS = (".openmpi", ".mpich", ".hydra")  # distributions add these to mpirun's name
_SUBMITTERS = rows.of_all("submitters")
_ONE_TASK = (" -n1 ", " -n 1 ", " -np 1 ", " --ntasks 1 ", " --ntasks=1 ")
_AGENT_WORDS = (
    "torchrun",
    "torch.distributed.run",
    "distributed.launch",
    "accelerate",
    "deepspeed",
)
_USUAL_PROGRAMS = (*procfs.SHELLS, *_PREFIXES, *_AGENT_WORDS)


def split_job(evidence: str, fix: str = AGENT_FIX) -> RankbindError:
    return RankbindError(f"[split-job] {evidence}, so the copies would train separately", fix)


def refuse(seen: Observation, me: Rank, options: Options) -> None:
    """Raise what is certain before the command starts."""
    started = seen.command.programs
    for program in _launchers(started):
        if not program.is_conditional and (error := wrong_order(program, seen.environ)):
            raise error
    if options.meet == "off":
        return
    for doubt in seen.doubts:
        if doubt.code == "split-job" and not _is_under_elastic_agent(seen.environ):
            raise split_job(doubt.evidence)
    agents = _agents(seen)
    if not seen.under_agent and not all(agent.is_conditional for agent in agents):
        _refuse_agents(seen, me, agents)


def _is_under_elastic_agent(environ: Mapping[str, str]) -> bool:
    """Its job may shrink to one node, and must then go on."""
    from ..frameworks.agents import recognise

    agents = (
        recognise.read(programs.running(pid), environ) for pid in procfs.ancestors(os.getpid())
    )
    return any(
        agent.stated.finds_peers and not agent.stated.stands_alone for agent in agents if agent
    )


def _launchers(started: Sequence[Program]) -> list[Program]:
    names = (*rows.of_all("commands"), *_SUBMITTERS)
    return [program for program in started if _launcher_name(program) in names]


def _launcher_name(program: Program) -> str:
    stem, ending = os.path.splitext(program.name)
    return stem if ending in _BUILDS else program.name


def _has_prefix(task: Program) -> bool:
    """It then finds its true identity, also as an agent's worker or behind any wrapper."""
    names = [os.path.basename(word) for word in task.words]
    is_run = any(name in _PREFIXES and after == "run" for name, after in pairwise(names))
    return is_run or task.name in _PREFIXES or os.path.basename(task.python()[1]) in _PREFIXES


def wrong_order(program: Program, environ: Mapping[str, str]) -> RankbindError | None:
    """If this is a launcher, all of whose tasks would inherit the one identity that we export."""
    name = _launcher_name(program)
    if name not in rows.of_all("commands") and (name not in _SUBMITTERS or program.in_shell):
        return None
    start = _task_position(program.words, environ)
    own, command = program.words[:start], program.words[start:]
    tasks = programs.started(command, environ) if command else []
    is_single = any(flag in f"{' '.join(own)} " for flag in _ONE_TASK) and ":" not in command
    starts_nothing = all(word.startswith("-") for word in program.words[1:])
    if is_single or starts_nothing or any(map(_has_prefix, (program, *tasks))):
        return None
    if name in _SUBMITTERS:  # these run their command once
        return next(filter(None, (wrong_order(task, environ) for task in tasks)), None)
    # A script may well use its launcher for other work, such as copying data.
    if program.in_shell and not any(_trains(task, environ) for task in tasks):
        return None
    line = " ".join([*own, "rankbind run", *command[:2], *["..."] * bool(command[2:])])
    return split_job(
        f"rankbind stands before {name}, whose tasks would all inherit one rank",
        f"put it after the launcher instead, as in `{line}`",
    )


def _task_position(words: Sequence[str], environ: Mapping[str, str]) -> int:
    """That of the first program among a launcher's arguments. A flag's value may look like one."""
    for position, word in enumerate(words[1:], 1):
        may_be_value = words[position - 1].startswith("-") and "=" not in words[position - 1]
        is_usual = is_python(word) or os.path.basename(word) in _USUAL_PROGRAMS
        if is_usual or word.endswith(".sh"):
            return position
        if programs.executable(word, environ) and ("/" in word or not may_be_value):
            return position
    return len(words)


def _trains(task: Program, environ: Mapping[str, str]) -> bool:
    from ..frameworks.agents import recognise

    if agent := recognise.read(task, environ):
        return agent.stated.is_told and "$" not in agent.flags  # its own flags may make one job
    return task.python()[1] not in ("", "pip")


def _agents(seen: Observation) -> Sequence[Agent]:
    command = seen.command
    return (command.agent.all_shown if command.agent else ()) or command.scripted


def _copies(seen: Observation) -> int:
    return (seen.job.num_nodes if seen.job.role == "node" else seen.job.world_size) or 1


def _gets_flags(seen: Observation, agent: Agent) -> bool:
    return seen.mode == AGENT and agent.spot is not None


def apart(agent: Agent, nodes: int, gets_flags: bool) -> str:
    """Why it will not join that many nodes; empty if it may."""
    stated = agent.stated
    if stated.stands_alone:
        return f"{stated.name} {stated.stands_alone} knows of one node only"
    if not stated.spans(nodes):
        return f"{stated.name} is given a node count of {stated.num_nodes}"
    if stated.is_unaware and not gets_flags:
        return f"{stated.name} stands where rankbind cannot tell it of the other nodes"
    return ""


def _refuse_agents(seen: Observation, me: Rank, agents: Sequence[Agent]) -> None:
    stated, copies = agents[0].stated, _copies(seen)
    if seen.mode == NODE and seen.ranks > 1:
        evidence = f"the script runs {stated.name}, and --per-node starts it {seen.ranks} times"
        raise split_job(evidence, "add --agent, so that it starts once on each node")
    started = f"{seen.job.launcher} started {copies} copies of it"
    reasons = [apart(agent, copies, _gets_flags(seen, agent)) for agent in agents]
    if copies > 1 and all(reasons):
        raise split_job(f"{reasons[0]}, but {started}")
    if copies > 1 and seen.mode != AGENT and me.num_nodes not in (None, copies):
        raise split_job(
            f"the script runs {stated.name}, and {started}, several on a node",
            "launch one per node (srun --ntasks-per-node=1)",
        )


def may_start_launcher(seen: Observation, me: Rank) -> bool:
    """Whether only the running command can show what a launcher in its script will start."""
    launchers = _launchers(seen.command.programs)
    return me.world_size == 1 and any(program.in_shell for program in launchers)


def may_hide_agent(seen: Observation, me: Rank, options: Options) -> bool:
    """Whether only the running command can show if an agent in it joins the other nodes."""
    command, copies = seen.command, _copies(seen)
    if copies == 1 or me.num_nodes != copies or seen.under_agent or options.meet == "off":
        return False
    if agents := _agents(seen):
        joining = [a for a in agents if not apart(a, copies, _gets_flags(seen, a))]
        if any(not agent.is_conditional for agent in joining) and len(joining) < len(agents):
            return False  # the job is one, and the others only prepare it or follow it
        return any(a.is_conditional or not a.spot or "$" in a.flags for a in agents)
    if seen.ranks > 1 and seen.mode == NODE:
        return False
    kind, script, _ = command.programs[0].python() if command.programs else ("", "", 0)
    if script and not kind and programs.is_file(script):
        return any(word in (files.read(script) or "") for word in _AGENT_WORDS)
    return True

"""Launches that would train separate copies instead of one job.

A mistake in the command's own words is an error. One in a shell's text gets a warning, since that
line may never run or may do other work. `split_check.py` then looks at what really starts.
"""

from __future__ import annotations

import os
from itertools import pairwise

from ..base import files, procfs
from ..base.errors import RankbindError
from ..base.hints import TYPE_CHECKING, Mapping, Sequence
from ..base.options import Options
from ..findings.catalogue import Finding
from ..frameworks import programs
from ..frameworks.programs import Program
from ..launchers import rows
from ..process.rank import Rank
from .model import AGENT, NODE, Observation

if TYPE_CHECKING:
    from ..frameworks.agents import Agent

AGENT_FIX = (
    "put `rankbind run` right before the agent, and drop its --standalone or node count; or add "
    "--meet off if the copies are independent"
)
_PREFIXES = ("rankbind", "rankbind.pyz")
_BUILDS = (".openmpi", ".mpich", ".hydra")  # distributions add these to mpirun's name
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


def examine(seen: Observation, me: Rank, options: Options) -> list[Finding]:
    """Raise if the job is certain to split. Return warnings where its script suggests so."""
    if options.meet == "off":
        return []
    for doubt in seen.doubts:
        if doubt.code == "split-job" and not _is_under_elastic_agent(seen.environ):
            raise split_job(doubt.evidence)
    # With `may_spawn` no rank is exported, so a script's launcher works as it does without us.
    started = seen.command.programs[:1] if seen.may_spawn else seen.command.programs
    problems = [(each.in_shell, _wrong_order(each, seen.environ)) for each in started]
    agents = seen.command.shown or seen.command.scripted
    if not seen.under_agent and not all(agent.is_conditional for agent in agents):
        problems.append((agents[0].in_shell, _agent_problem(seen, me, agents)))
    warnings = []
    for in_shell, problem in problems:
        if problem and not in_shell:
            raise split_job(*problem)
        if problem:
            warnings.append(Finding("split-job", f"in the shell script, {problem[0]}", problem[1]))
    return warnings[:1]


def _is_under_elastic_agent(environ: Mapping[str, str]) -> bool:
    """An elastic job may shrink to one node, and must then go on."""
    from ..frameworks.agents import recognise

    ancestors = map(programs.running, procfs.ancestors(os.getpid()))
    agents = filter(None, (recognise.read(program, environ) for program in ancestors))
    return any(agent.stated.finds_peers and not agent.stated.stands_alone for agent in agents)


def _wrong_order(program: Program, environ: Mapping[str, str]) -> tuple[str, str] | None:
    """The evidence and the fix, if this is a launcher whose tasks would all inherit our rank."""
    stem, ending = os.path.splitext(program.name)
    name, words = stem if ending in _BUILDS else program.name, program.words
    is_submitter = name in rows.of_all("submitters") and not program.in_shell
    if name not in rows.of_all("commands") and not is_submitter:
        return None
    start = _task_position(words, environ)
    own, command = words[:start], words[start:]
    tasks = programs.started(command, environ) if command else []
    is_single = any(flag in f"{' '.join(own)} " for flag in _ONE_TASK) and ":" not in command
    starts_nothing = all(word.startswith("-") for word in words[1:])
    if is_single or starts_nothing or any(map(_has_prefix, (program, *tasks))):
        return None
    if is_submitter:  # salloc and sbatch run their command once, and that may be a launcher
        return _wrong_order(tasks[0], environ) if tasks else None
    if program.in_shell and not any(t.python()[1] or t.name in _AGENT_WORDS for t in tasks):
        return None  # it does other work, such as copying data
    line = " ".join([*own, "rankbind run", *command[:2], *["..."] * bool(command[2:])])
    condition = "if those tasks train, " if program.in_shell else ""
    return (
        f"`rankbind run` comes before {name}, whose tasks would all inherit one rank",
        f"{condition}put it after the launcher instead, as in `{line}`",
    )


def _has_prefix(task: Program) -> bool:
    """A second `rankbind run` finds the task's true rank, behind any wrapper or agent."""
    names = [os.path.basename(word) for word in task.words]
    is_run = any(name in _PREFIXES and after == "run" for name, after in pairwise(names))
    return is_run or task.name in _PREFIXES or os.path.basename(task.python()[1]) in _PREFIXES


def _task_position(words: Sequence[str], environ: Mapping[str, str]) -> int:
    """The index of the first program among a launcher's arguments."""
    for position, word in enumerate(words[1:], 1):
        may_be_value = words[position - 1].startswith("-") and "=" not in words[position - 1]
        is_usual = programs.is_python(word) or os.path.basename(word) in _USUAL_PROGRAMS
        if is_usual or word.endswith(".sh"):
            return position
        if programs.executable(word, environ) and ("/" in word or not may_be_value):
            return position
    return len(words)


def _copies(seen: Observation) -> int:
    return (seen.job.num_nodes if seen.job.role == "node" else seen.job.world_size) or 1


def why_apart(agent: Agent, nodes: int, may_get_flags: bool) -> str:
    """Why the agent will not join a job of that many nodes; empty if it may."""
    stated = agent.stated
    if stated.stands_alone:
        return f"{stated.name} {stated.stands_alone} runs on one node only"
    if not stated.spans(nodes):
        return f"{stated.name} is given a node count of {stated.num_nodes}"
    if stated.is_unaware and not (may_get_flags and agent.position):
        return f"rankbind cannot pass node flags to {stated.name} here"
    return ""


def _agent_problem(seen: Observation, me: Rank, agents: Sequence[Agent]) -> tuple[str, str] | None:
    name, copies = agents[0].stated.name, _copies(seen)
    if seen.mode == NODE and seen.ranks > 1:
        evidence = f"{name} starts ranks itself, but --per-node starts it {seen.ranks} times"
        return evidence, "add --agent, so that it starts once on each node"
    started = f"{seen.job.launcher} started {copies} copies of it"
    reasons = [why_apart(agent, copies, seen.mode == AGENT) for agent in agents]
    if copies > 1 and all(reasons):
        return f"{reasons[0]}, but {started}", AGENT_FIX
    if copies > 1 and seen.mode != AGENT and me.num_nodes not in (None, copies):
        evidence = f"{name} starts ranks itself, but {started}, several on a node"
        return evidence, "launch one per node (srun --ntasks-per-node=1)"
    return None


def needs_check(seen: Observation, me: Rank, options: Options) -> bool:
    """Whether only the running command can show if the job forms."""
    command, copies = seen.command, _copies(seen)
    if options.meet == "off" or seen.under_agent:
        return False
    if any(doubt.code == "split-job" for doubt in seen.doubts):
        return True
    if copies == 1 or me.num_nodes != copies or (seen.ranks > 1 and seen.mode == NODE):
        return False
    if agents := command.shown or command.scripted:
        joining = [agent for agent in agents if not why_apart(agent, copies, seen.mode == AGENT)]
        if any(not agent.is_conditional for agent in joining) and len(joining) < len(agents):
            return False  # one agent joins the nodes, and the others only prepare or follow it
        return any(a.is_conditional or not a.position or "$" in a.flags for a in agents)
    kind, script, _ = command.programs[0].python() if command.programs else ("", "", 0)
    if script and not kind and programs.is_file(script):
        return any(word in (files.read(script) or "") for word in _AGENT_WORDS)
    return True

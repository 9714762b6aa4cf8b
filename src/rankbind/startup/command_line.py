"""The user's command: what to execute, and what can be seen of what it will start."""

from __future__ import annotations

import sys

from ..base.errors import UsageError
from ..base.hints import TYPE_CHECKING, Mapping, Sequence
from ..base.hostlist import is_loopback
from ..base.options import Options
from ..frameworks import programs
from ..process import command
from .model import Command

if TYPE_CHECKING:
    from ..frameworks.agents import Agent

# The modules for agents and containers are imported only if the command has one of these words.
_AGENT_HINTS = ("torch", "accelerate", "deepspeed", " ds ")
_CONTAINER_HINTS = ("apptainer", "singularity")


def interpreter(options: Options, environ: Mapping[str, str]) -> str:
    return options.python or environ.get("PYTHON_EXEC") or sys.executable


def read(words: Sequence[str], options: Options, environ: Mapping[str, str]) -> Command:
    """Examine the command. A missing program is reported here, before other ranks wait for us."""
    if options.module and options.no_python:
        raise UsageError("-m and --no-python exclude each other")
    if options.module:
        words = [interpreter(options, environ), "-m", *words]
    elif not options.no_python and command.is_python_script(words[0]):
        words = [interpreter(options, environ), *words]
    found = Command(command.find(words[0]), tuple(words), programs.started(words, environ))
    lines = (" ".join((*each.wrappers, each.name, *each.words[1:])) for each in found.programs)
    everything = f" {' '.join(lines)} "
    if options.agent or any(hint in everything for hint in _AGENT_HINTS):
        found = _with_agents(found, options, environ)
    settings = (name for name in environ if name.startswith(("APPTAINER_", "SINGULARITY_")))
    if any(settings) or any(hint in everything for hint in _CONTAINER_HINTS):
        from ..frameworks import containers

        if containers.cleans_environment(found.programs, environ):
            found = found._replace(forward=containers.PREFIXES)
    return found


def _with_agents(found: Command, options: Options, environ: Mapping[str, str]) -> Command:
    from ..frameworks.agents import Agent, Stated, recognise

    agents = recognise.among(found.programs, environ)
    shown = [agent for agent in agents if agent.position]
    if shown and (options.agent or not all(agent.is_optional for agent in shown)):
        joining = (agent for agent in shown if not agent.stated.stands_alone)
        return found._replace(agent=next(joining, shown[0]), shown=shown)
    scripted = list(map(_alone_if_local, agents))
    if not options.agent:
        return found._replace(scripted=scripted)
    alone = scripted and all(other.stated.stands_alone for other in scripted)
    stated = Stated(stands_alone=scripted[0].stated.stands_alone if alone else "")
    return found._replace(agent=Agent({}, stated), scripted=scripted)


def _alone_if_local(agent: Agent) -> Agent:
    """A script's agent at a loopback address is meant for one node, and must not wait for more."""
    stated = agent.stated
    if stated.stands_alone or not stated.is_told or not is_loopback(stated.address):
        return agent
    return agent._replace(stated=stated._replace(stands_alone=f"at {stated.address}"))

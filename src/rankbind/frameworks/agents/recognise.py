"""Which of a command's programs are agents, and what their flags say."""

from __future__ import annotations

import os

from ...base.errors import RankbindError
from ...base.hints import Any, Mapping, Sequence
from ..programs import Program, started
from . import Agent, Stated

# The agent that each program or module is. A second word is a subcommand that must follow.
_AGENTS = {
    "torchrun": "torchrun",
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate": "accelerate launch",
    "accelerate.commands.accelerate_cli": "accelerate launch",
    "accelerate-launch": "accelerate",
    "accelerate.commands.launch": "accelerate",
    "deepspeed": "deepspeed",
    "ds": "deepspeed",
    "deepspeed.launcher.runner": "deepspeed",
}


def module_of(name: str) -> Any:
    return __import__(name, globals(), level=1)


def in_command(words: Sequence[str], environ: Mapping[str, str]) -> Agent | None:
    """The first agent on the command line itself. Agents in script files are left out."""
    agents = among(started(words, environ), environ)
    return next((agent for agent in agents if agent.position and not agent.is_optional), None)


def starts_with_agent(words: Sequence[str]) -> bool:
    return bool(_named(words, 0)[0])


def among(programs: Sequence[Program], environ: Mapping[str, str]) -> list[Agent]:
    found = [(program, read(program, environ)) for program in programs]
    has_rank = any(_may_be_rank(program) for program, agent in found if not agent)
    return [
        agent._replace(is_optional=agent.is_conditional and has_rank) for _, agent in found if agent
    ]


def _may_be_rank(program: Program) -> bool:
    """Python, or a program of the user's own."""
    is_own = program.words[0].startswith(("./", "../")) and not program.name.endswith(".sh")
    return is_own or program.python()[1] not in ("", "pip")


def read(program: Program, environ: Mapping[str, str]) -> Agent | None:
    kind, target, position = program.python()
    words = list(program.words)
    if target and kind != "-c":
        words[position] = target
    name, position = _named(words, position if target and kind != "-c" else 0)
    if not name or not words[position + 1 :]:
        return None
    module = module_of(name)
    flags = _flags(words[position + 1 :], module.SWITCHES)
    if not flags.keys().isdisjoint(("help", "h", "version")):
        return None
    if flags.get("config_file"):
        flags["config_file"] = program.locate(flags["config_file"])
    end = program.ends[position]
    agent = Agent(flags, Stated(name), end, program.in_shell, program.is_conditional)
    try:
        agent = module.read(agent, environ)
    except RankbindError:
        if not program.in_shell:  # a script may rewrite a bad configuration, or never use it
            raise
        agent = agent._replace(settings={})
    numbers = [agent.flags.get(name, "") for name in ("node_rank", "machine_rank", "$")]
    if any("$" in text or "`" in text for text in numbers):
        return agent._replace(stated=agent.stated._replace(zero_listens=False))
    return agent


def _named(words: Sequence[str], position: int) -> tuple[str, int]:
    """The agent that stands here, and the position of the last word before its flags."""
    name, _, verb = _AGENTS.get(os.path.basename(words[position]), "").partition(" ")
    if verb and list(words[position + 1 : position + 2]) != [verb]:
        return "", 0
    return name, position + bool(verb)


def _flags(arguments: Sequence[str], switches: Sequence[str]) -> dict[str, str]:
    """The agent's own flags, which end at the script's name."""
    flags: dict[str, str] = {}
    awaiting = ""
    for word in arguments:
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            name = name.replace("-", "_")
            flags[name] = value
            awaiting = "" if equals or name in switches else name
        elif awaiting and not word.endswith(".py"):
            flags[awaiting], awaiting = word, ""
        elif word.startswith("$"):
            flags["$"] = word  # a shell will put more flags here
        else:
            break
    return flags

"""Telling an agent about the job, by flags in its command or by variables."""

from __future__ import annotations

from ...base.hints import Mapping, Sequence
from . import torchrun
from .model import Agent, Node
from .recognise import module_of


def by_flags(
    words: Sequence[str], agents: Sequence[Agent], node: Node, environ: Mapping[str, str]
) -> tuple[tuple[str, ...], dict[str, str], str]:
    """Insert our flags after each agent. Returns the words, the variables, and the attachment."""
    variables: dict[str, str] = {}
    attachment = ""
    told = {
        agent.position: agent for agent in agents if agent.position and agent.stated.needs_flags
    }
    # Insert from the back, so that the earlier positions stay right.
    for source, offset in sorted(told, key=lambda at: (_number(at[0]), at[1]), reverse=True):
        agent = told[source, offset]
        if not agent.stated.spans(node.num_nodes):
            continue
        additions = module_of(agent.stated.name).additions(agent, node, environ)
        added = _as_words(additions.flags, agent)
        if isinstance(source, str):
            variables[source] = _inserted(variables.get(source, environ[source]), offset, added)
        elif offset < len(words[source]):
            words = (*words[:source], _inserted(words[source], offset, added), *words[source + 1 :])
        else:
            words = (*words[: source + 1], *added, *words[source + 1 :])
        variables |= additions.variables
        attachment = additions.attachment or attachment
    return tuple(words), variables, attachment


def _number(source: int | str) -> int:
    return source if isinstance(source, int) else -1


def _as_words(flags: Mapping[str, object], agent: Agent) -> list[str]:
    """Our flags hold only numbers and checked host names, so no shell needs quotes."""
    return [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in flags.items()
        if name not in agent.flags
    ]


def _inserted(text: str, offset: int, words: Sequence[str]) -> str:
    return " ".join([text[:offset], *words]) + text[offset:]


def by_variables(shown: Sequence[Agent], scripted: Sequence[Agent], node: Node) -> dict[str, str]:
    """torchrun's PET_* variables, unless the command line shows only other agents."""
    agents = [agent for agent in shown if not agent.stated.needs_flags]
    return torchrun.defaults(agents or scripted, node) if agents or not shown else {}


def count_of_ranks(shown: Sequence[Agent], ranks: int) -> dict[str, str]:
    """Pass --per-node to torchrun, and to tools that start it. This needs no roll call."""
    if not shown:
        return dict.fromkeys(("PET_NPROC_PER_NODE", "NPROC_PER_NODE"), str(ranks))
    if all(agent.stated.needs_flags for agent in shown):
        return {}
    return {"PET_NPROC_PER_NODE": str(ranks)}

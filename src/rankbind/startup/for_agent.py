"""Telling an agent about the job, by flags in its command or by variables. Pure."""

from __future__ import annotations

from ..base.hints import Sequence
from ..frameworks.agents import Agent, torchrun
from ..frameworks.agents.recognise import module_of
from ..meeting.model import Layout
from .model import Observation, Spec


def add(spec: Spec, seen: Observation, layout: Layout | None) -> Spec:
    command = seen.command
    torchruns = [agent for agent in command.shown if not agent.stated.needs_flags]
    may_start_torchrun = torchruns or not command.shown
    variables: dict[str, str] = {}
    if seen.per_node is not None and may_start_torchrun:  # the count needs no roll call
        variables["PET_NPROC_PER_NODE"] = str(seen.ranks)
        if not command.shown:  # for tools that start torchrun
            variables["NPROC_PER_NODE"] = str(seen.ranks)
    if command.agent is None or layout is None:
        return spec._replace(variables=variables)
    spec = _with_flags(spec, seen, layout)
    variables |= _for_wrapper(command.agent, seen, layout)
    if may_start_torchrun:
        variables |= torchrun.defaults(torchruns or command.scripted, layout)
    return spec._replace(variables={**variables, **spec.variables})


def _with_flags(spec: Spec, seen: Observation, layout: Layout) -> Spec:
    """Insert our flags after each agent that needs them, in an argument or in a variable."""
    words, attachment = list(spec.argv), ""
    variables: dict[str, str] = {}
    agents = {agent.position: agent for agent in seen.command.shown if agent.position}
    # Insert from the back, so that the earlier positions stay right.
    for source, offset in sorted(agents, key=lambda at: (_number(at[0]), at[1]), reverse=True):
        agent = agents[source, offset]
        if not agent.stated.needs_flags or not agent.stated.spans(layout.num_nodes):
            continue
        additions = module_of(agent.stated.name).additions(
            agent, layout, seen.ranks, seen.per_node is not None, seen.environ
        )
        # Our flags hold only numbers and checked host names, so no shell needs quotes.
        added = [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in additions.flags.items()
            if name not in agent.flags
        ]
        if isinstance(source, str):
            text = variables.get(source, seen.environ[source])
            variables[source] = _inserted(text, offset, added)
        elif offset < len(words[source]):
            words[source] = _inserted(words[source], offset, added)
        else:
            words[source + 1 : source + 1] = added
        variables |= additions.variables
        attachment = additions.attachment or attachment
    return spec._replace(argv=tuple(words), variables=variables, attachment=attachment)


def _number(source: int | str) -> int:
    return source if isinstance(source, int) else -1


def _inserted(text: str, offset: int, words: Sequence[str]) -> str:
    return " ".join([text[:offset], *words]) + text[offset:]


def _for_wrapper(agent: Agent, seen: Observation, layout: Layout) -> dict[str, str]:
    """Variables from which a shell fills in the agent's flags. RANK and WORLD_SIZE count nodes."""
    if agent.stated.name and not agent.in_shell:
        return {}
    values = dict.fromkeys(("RANK", "NODE_RANK", "GROUP_RANK"), layout.node_rank)
    values |= dict.fromkeys(("WORLD_SIZE", "NNODES", "GROUP_WORLD_SIZE"), layout.num_nodes)
    texts = {name: str(value) for name, value in values.items()}
    texts |= {"MASTER_ADDR": layout.master_addr, "MASTER_PORT": str(layout.master_port)}
    if seen.may_spawn and not (agent.stated.name or seen.command.scripted):
        # The command may take these to mean that it is a rank.
        del texts["RANK"], texts["WORLD_SIZE"]
    if seen.job.role == "alone":  # the user's own may describe nodes that we know nothing of
        return {name: seen.environ.get(name, text) for name, text in texts.items()}
    return texts | {"WORLD_SIZE": seen.environ.get("WORLD_SIZE", texts["WORLD_SIZE"])}

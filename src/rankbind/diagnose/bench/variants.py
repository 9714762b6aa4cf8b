"""The two commands that `bench` compares, and what really differs between them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from ...base.errors import UsageError
from ...base.hints import Record
from ...frameworks.agents import recognise
from ...launchers import rows
from ...machine.vendors import MASKS
from ..executing import ExternalCommand, execute
from .trials import BOUND, LAUNCHED

_PREFIXES = (("rankbind", "run"), ("rankbind", "launch"))
# What a rank inherits, as shell words. A container may have no Python.
_FACTS = {
    "CPUs": "$(grep Cpus_allowed_list /proc/self/status)",
    "threads": "$OMP_NUM_THREADS",
    "memory policy": "$(head -n 1 /proc/self/numa_maps | cut -d ' ' -f 2)",
    "visible devices": " ".join(f"${name}" for name in MASKS),
}
_PROBE = ("sh", "-c", f'echo "<inherited $RANK|{"|".join(_FACTS.values())}>"')

# Takes a rankbind command's name and arguments, and returns its flags and operands.
Parse = Callable[[str, Sequence[str]], tuple[dict[str, str], list[str]]]


class Variant(Record):
    prefix: list[str]  # the launcher, and rankbind with its options
    program: list[str]

    @property
    def command(self) -> list[str]:
        return [*self.prefix, *self.program]


def variants(
    command: Sequence[str], rankbind: Sequence[str], flags: Mapping[str, str], parse: Parse
) -> dict[str, Variant]:
    """Both run under rankbind, so that they differ only in binding and not in their variables."""
    names = [os.path.basename(word).removesuffix(".pyz") for word in command]
    ends = [i + 2 for i, pair in enumerate(pairwise(names)) if pair in _PREFIXES]
    if ends:
        head, tail = list(command[: ends[-1]]), list(command[ends[-1] :])
        given, program = parse(head[-1], tail)
        if "bind" in given:
            raise UsageError("the command sets --bind, which is what bench varies", "remove it")
        if not program:
            raise UsageError(f"no program follows `rankbind {head[-1]}`")
        options = tail[: -len(program)]
    else:
        start = _program_position(names)
        head, options, program = [*command[:start], *rankbind, "run"], ["--"], [*command[start:]]
    if agent := recognise.in_command(program, os.environ):
        raise UsageError(
            f"{agent.stated.name} starts the ranks itself, so a prefix before it would bind none",
            "write `-m rankbind run` before the script, after the agent's own options",
        )
    passed = [f"--{name}={value}" for name, value in flags.items()]
    layout = [flag for flag in passed if flag.startswith(("--per-node", "--device"))]
    return {
        LAUNCHED: Variant([*head, "--bind=off", *layout, *options], program),
        BOUND: Variant([*head, "--bind=auto", *passed, *options], program),
    }


def _program_position(names: Sequence[str]) -> int:
    if not names[0].startswith(rows.of_all("programs")):
        return 0
    for position, name in enumerate(names):
        is_python = name.startswith("python") or name.endswith(".py")
        if is_python or recognise.starts_with_agent(names[position:]):
            return position
    raise UsageError(
        f"cannot tell where {names[0]}'s own arguments end",
        "put `rankbind run` before the program, as in the real job",
    )


def differences(both: Mapping[str, Variant]) -> list[str] | None:
    """What binding changes for the ranks. None if a trial start did not show it."""
    launched, bound = _inherited(both[LAUNCHED]), _inherited(both[BOUND])
    if not launched or launched.keys() != bound.keys():
        return None
    return [
        fact
        for position, fact in enumerate(_FACTS)
        if any(launched[rank][position] != bound[rank][position] for rank in launched)
    ]


def _inherited(variant: Variant) -> dict[str, list[str]]:
    """Each rank's facts, from a start with a shell in the program's place."""
    prefix = variant.prefix
    options_at = max(i for i, word in enumerate(prefix) if word.startswith("--bind="))
    interpreting = ("-m", "--module")  # these would take the shell for a Python module
    options = [word for word in prefix[options_at:] if word not in interpreting]
    output = execute(ExternalCommand([*prefix[:options_at], *options, *_PROBE])).output
    lines = (line.split("|") for line in re.findall("<inherited (.*?)>", output))
    return {rank: facts for rank, *facts in lines if len(facts) == len(_FACTS)}

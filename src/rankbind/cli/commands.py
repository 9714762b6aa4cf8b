"""The commands, and the parsing of their arguments.

Written by hand, because argparse takes longer to import than `run` takes to run.
"""

from __future__ import annotations

from .. import flags as option_table
from ..base.errors import UsageError
from ..base.hints import Iterable, Record, Sequence
from ..base.text import clip, closest

_ENGINE = ("hosts", "hostfile", "via", "engine-args", "spare-nodes", "dry-run")
# `launch` leaves these to its engine.
_PER_NODE = ("launcher", "nnodes", "node-rank", "standalone", "rdzv-endpoint")
_SHAPING = (*option_table.PLANNING, "memory")


class Subcommand(Record):
    summary: str
    options: tuple[str, ...]
    example: str
    operands: str = ""


COMMANDS = {
    "run": Subcommand(
        "Become a bound rank of the job, then run the command.",
        option_table.RUN,
        "srun rankbind run python train.py",
        operands="[--] CMD...",
    ),
    "launch": Subcommand(
        "Start the whole job through srun or an mpirun.",
        (*_ENGINE, *(name for name in option_table.RUN if name not in _PER_NODE)),
        "rankbind launch --hosts node01,node02 --per-node gpu python train.py",
        operands="[--] CMD...",
    ),
    "env": Subcommand(
        "Show this process's identity, and where each value came from.",
        ("json", "shell", *option_table.RUN),
        "mpirun -n 2 rankbind env",
    ),
    "plan": Subcommand(
        "Show where ranks would sit, on this machine or another.",
        ("machine", "ranks", "allowed", "inherited", "json", "as", "svg", *_SHAPING),
        "rankbind plan --ranks 2",
    ),
    "snapshot": Subcommand(
        "Print this machine as JSON, for `plan --machine`.",
        ("machine",),
        "rankbind snapshot > node.json",
    ),
    "check": Subcommand(
        "Under the real launcher: will this job start, and sit well?",
        ("json", "collective", *option_table.RUN),
        "srun rankbind check",
    ),
    "inspect": Subcommand(
        "Say why a running job is slow or stuck, even one that never used rankbind.",
        ("json", "interval", "job", "hosts", "hostfile", "via", "user"),
        "rankbind inspect",
        operands="[PID...]",
    ),
    "report": Subcommand(
        "Show how watched jobs went, from their --report files or their --log-dir.",
        ("json", "svg", "compare"),
        "rankbind report logs/4711",
        operands="PATH...",
    ),
    "bench": Subcommand(
        "Measure whether binding helps a command.",
        ("runs", "metric", "json", "per-node", *(n for n in _SHAPING if n != "bind")),
        "rankbind bench --metric '([0-9.]+) it/s' -- mpirun -n 2 python train.py",
        operands="[--] CMD...",
    ),
    "ticket": Subcommand(
        "Print what a support ticket needs, without secrets.",
        ("json", "collective", *option_table.RUN),
        "srun rankbind ticket > ticket.txt",
    ),
    "completion": Subcommand(
        "Print a completion script for bash, zsh or fish.",
        (),
        'eval "$(rankbind completion bash)"',
        operands="SHELL",
    ),
}


def unknown(kind: str, word: str, choices: Iterable[str], see: str) -> UsageError:
    near = closest(word, choices)
    return UsageError(
        f"unknown {kind} {clip(word)!r}", f"did you mean {near}" if near else f"see `{see}`"
    )


def parse(name: str, arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The flags and the operands. From its first word on, a user's command is left alone."""
    command = COMMANDS[name]
    flags: dict[str, str] = {}
    operands: list[str] = []
    words = iter(arguments)
    for word in words:
        if word == "--":
            return flags, [*operands, *words]
        if not word.startswith("-"):
            operands.append(word)
            if "CMD" in command.operands:
                return flags, [*operands, *words]
            continue
        if word in ("-h", "--help"):
            return {"help": "1"}, []
        spelled, equals, value = word.partition("=")
        flag = spelled.removeprefix("--").replace("_", "-")
        if flag not in command.options and "module" in command.options:
            from . import torchrun

            if torchrun.take(spelled, value if equals else None, words, flags):
                continue
        if flag not in command.options:
            known = [f"--{option}" for option in command.options]
            raise unknown("option", spelled, known, f"rankbind {name} --help")
        option = option_table.OPTIONS[flag]
        if not equals:
            value = next(words, "--") if option.value else "1"
            if value.startswith("--") and (flag != "engine-args" or value == "--"):
                raise UsageError(f"--{flag} needs a value", f"write --{flag} {option.value}")
        flags[flag] = value
    return flags, operands

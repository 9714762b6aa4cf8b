"""`--help`, from the tables of commands and options."""

from __future__ import annotations

from textwrap import fill

from ..base.options import OPTIONS
from .commands import COMMANDS

_WIDTH = 79
_COLUMN = 26


def _entry(term: str, text: str, column: int) -> str:
    head = f"  {term}".ljust(column) if len(term) + 4 <= column else f"  {term}\n{' ' * column}"
    indent = " " * column
    return head + fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent).lstrip()


def text(name: str) -> str:
    if not name:
        lines = ["usage: rankbind COMMAND [options]", ""]
        lines += [
            "Tell each process of a distributed job who it is, and bind it next to its device.",
            "",
        ]
        lines += ["commands:", *(_entry(n, command.summary, 14) for n, command in COMMANDS.items())]
        lines += ["", "example:", f"  {COMMANDS['run'].example}", ""]
        return "\n".join(
            [
                *lines,
                "See `rankbind COMMAND --help` for options, `rankbind --version` for the version.",
            ]
        )
    command = COMMANDS[name]
    usage = f"usage: rankbind {name} {'[options] ' * bool(command.options)}{command.operands}"
    lines = [usage.rstrip(), "", command.summary, "", "example:", f"  {command.example}"]
    if command.options:
        options = [OPTIONS[option] for option in command.options]
        lines += [
            "",
            "options:",
            *(_entry(f"--{o.name} {o.value}".rstrip(), o.help, _COLUMN) for o in options),
        ]
        first = options[0]
        lines += [
            "",
            f"Each option has a variable too: --{first.name} is {first.variable}. The flag wins.",
        ]
    return "\n".join(lines)

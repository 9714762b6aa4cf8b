"""`rankbind completion`: scripts generated from the tables of commands and options."""

from __future__ import annotations

from ..base.errors import UsageError
from ..base.hints import Mapping, Sequence
from ..base.options import Options
from ..flags import OPTIONS
from .commands import COMMANDS

_BASH = """_rankbind() {
    local current=${COMP_WORDS[COMP_CWORD]} words=""
    case ${COMP_WORDS[COMP_CWORD-1]} in
%(values)s
        completion) words='bash zsh fish' ;;
        *) if ((COMP_CWORD == 1)); then words='%(first)s'
           elif [[ $current == -* ]]; then case ${COMP_WORDS[1]} in
%(flags)s
           esac; fi ;;
    esac
    COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _rankbind rankbind"""


def _bash() -> str:
    values = [
        f"        --{o.name}) words='{' '.join(o.choices)}' ;;" for o in OPTIONS.values() if o.value
    ]
    flags = [
        f"            {name}) words='--{' --'.join([*command.options, 'help'])}' ;;"
        for name, command in COMMANDS.items()
    ]
    first_words = " ".join([*COMMANDS, "--help", "--version"])
    return _BASH % {"values": "\n".join(values), "first": first_words, "flags": "\n".join(flags)}


def _zsh() -> str:
    loading = ["autoload -U +X compinit bashcompinit", "(( $+functions[compdef] )) || compinit"]
    return "\n".join([*loading, "bashcompinit", _bash()])


def _fish() -> str:
    lines = [f"complete -c rankbind -f -n __fish_use_subcommand -a '{' '.join(COMMANDS)}'"]
    for name, command in COMMANDS.items():
        for option in map(OPTIONS.__getitem__, command.options):
            value = " -r" if option.value else ""
            if option.choices:
                value = f" -x -a '{' '.join(option.choices)}'"
            condition = f"__fish_seen_subcommand_from {name}"
            lines.append(f"complete -c rankbind -n '{condition}' -l {option.name}{value}")
    return "\n".join(lines)


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    scripts = {"bash": _bash, "zsh": _zsh, "fish": _fish}
    if len(operands) != 1 or operands[0] not in scripts:
        raise UsageError("`completion` needs a shell's name", f"use {', '.join(scripts)}")
    print(scripts[operands[0]]())
    return 0

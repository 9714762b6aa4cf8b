"""The entry point: pick the command, and turn errors into one line and an exit status."""

from __future__ import annotations

import os
import sys

from .. import __version__
from .. import flags as option_table
from ..base.errors import OWN_FAILURE, CommandError, RankbindError, UsageError
from ..base.text import clip, say
from . import commands

_FAILURES = {"check": 3, "inspect": 2, "plan": 2, "report": 2, "snapshot": 2, "ticket": 2}
# A command line with only these flags needs no translation.
_NOT_TORCHRUNS = (*option_table.INIT, *option_table.WATCHING, *option_table.REQUEUING)


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    # DeepSpeed puts this before everything else, and means it for the script.
    if len(arguments) > 1 and arguments[0].startswith(("--local_rank=", "--local-rank=")):
        arguments = [*arguments[1:], arguments[0]]
    name = arguments[0] if arguments else ""
    _fill_closed_streams()
    if os.getpid() == 1:
        _obey_signals()
    try:
        status = _dispatch(name, arguments[1:])
        sys.stdout.flush()
        return status
    except RankbindError as error:
        say(f"error: {error}")
        if isinstance(error, CommandError):
            return error.status
        return 2 if isinstance(error, UsageError) else _FAILURES.get(name, OWN_FAILURE)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the interpreter would flush again
        return 141
    except OSError as error:
        say(f"error: {error}")
        return OWN_FAILURE


def _fill_closed_streams() -> None:
    """Keep our own files off descriptors 0 to 2. They are closed again at exec."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115


def _obey_signals() -> None:
    """A container's first process gets only the signals that it has handlers for."""
    import signal

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: os._exit(128 + received))


def _dispatch(name: str, arguments: list[str]) -> int:
    if name in ("--version", "-V"):
        print(f"rankbind {__version__}")
        return 0
    if name in ("", "-h", "--help", "help"):
        topic = arguments[0] if arguments and arguments[0] in commands.COMMANDS else ""
        return _help(topic, failed=not name)
    if name not in commands.COMMANDS:
        known = [*commands.COMMANDS, "--version"]
        raise commands.unknown("command", name, known, "rankbind --help")
    command = commands.COMMANDS[name]
    flags, operands = commands.parse(name, arguments)
    if "help" in flags:
        return _help(name, failed=False)
    if operands and not command.operands:
        raise UsageError(f"`{name}` takes no argument such as {clip(operands[0])!r}")
    if not operands and "CMD" in command.operands:
        raise UsageError(f"`{name}` needs a command", f"for example, {command.example}")
    if "module" in command.options and ("nnodes" in flags or flags.keys() - _NOT_TORCHRUNS):
        from . import torchrun

        chosen, operands = torchrun.read(command.options, flags, operands)
    else:
        chosen = option_table.read(command.options, os.environ, flags)
    if name == "run":
        from ..startup.run import run

        return run(operands, chosen)
    from importlib import import_module

    if name in ("env", "plan", "inspect", "snapshot"):  # in the others, rank 0 says so
        from ..findings.rules import unknown_variables

        for finding in unknown_variables(os.environ):
            say(finding.text())
    return int(import_module(f"{__package__}.{name}").main(chosen, flags, operands))


def _help(name: str, failed: bool) -> int:
    from .help import text

    print(text(name), file=sys.stderr if failed else sys.stdout)
    return 2 if failed else 0

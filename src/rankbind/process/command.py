"""Finding the user's command and becoming it."""

from __future__ import annotations

import errno
import os

from ..base import files, procfs
from ..base.errors import CommandError, CommandNotFound
from ..base.hints import TYPE_CHECKING, NoReturn, Sequence
from ..base.text import clip

if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # the wrapper module would load enum


def is_python_script(name: str) -> bool:
    """Whether it is a .py file, or a folder or an archive that Python can run."""
    if name.endswith((".py", ".pyz")) and os.path.isfile(name):
        return name.endswith(".py") or not os.access(name, os.X_OK)
    if not name.endswith(".py") and not os.path.isfile(f"{name}/__main__.py"):
        return False
    if "/" not in name and any(map(os.path.isfile, _on_path(name))):
        return False
    if name.endswith(".py"):
        raise CommandNotFound(f"{clip(name)}: no such file in {os.getcwd()}")
    return True


def find(name: str) -> str:
    """The file to execute."""
    candidates = [name] if "/" in name else _on_path(name)
    for path in candidates:
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    if any(map(os.path.exists if "/" in name else os.path.isfile, candidates)):
        raise CommandError(f"{clip(name)}: permission denied, or not a program")
    raise CommandNotFound(
        f"{clip(name)!r}: command not found on {os.uname().nodename}",
        "give its full path, or pass PATH on (mpirun -x PATH)",
    )


def _on_path(name: str) -> list[str]:
    folders = os.environ.get("PATH", os.defpath).split(":")
    return [os.path.join(folder or ".", name) for folder in folders]


def undo_locale_coercion() -> None:
    """In the C locale Python sets LC_CTYPE for itself; the command must not inherit that."""
    if os.environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8") and (original := procfs.environ("self")):
        if "LC_CTYPE" in original:
            os.environ["LC_CTYPE"] = original["LC_CTYPE"]
        else:
            del os.environ["LC_CTYPE"]


def become(path: str, arguments: Sequence[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    try:
        try:
            os.execv(path, list(arguments))
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execv("/bin/sh", ["sh", path, *arguments[1:]])  # a script without #!, as shells do
    except OSError as error:
        if error.errno != errno.ENOENT:
            raise CommandError(f"{clip(path)}: {error.strerror}") from None
    if "\r\n" in (files.read(path, 256) or ""):
        raise CommandNotFound(
            f"{clip(path)} has Windows line ends, so its #! line names no interpreter",
            "convert it with dos2unix",
        )
    raise CommandNotFound(f"{clip(path)}: its interpreter (the #! line) was not found")


# A lone colon starts another program, and Open MPI 5 rewrites its own flags wherever they stand.
_ESCAPED = "--escaped"
_ENGINE_WORDS = (
    "--bind-to", "--map-by", "--rank-by", "--runtime-options", "--mca", "-mca", "--gmca",
    "--prtemca", "--pmixmca", "--omca", "--app", "--tune", ":",
)  # fmt: skip


def protect(words: Sequence[str]) -> list[str]:
    """The end of a `run` command line, in a form that every engine passes on unchanged."""
    if any(word in _ENGINE_WORDS for word in words):
        return ["--", _ESCAPED, *(f"={word}" for word in words)]
    return ["--", *words]


def unprotect(words: Sequence[str]) -> Sequence[str]:
    return [word[1:] for word in words[1:]] if words[0] == _ESCAPED and words[1:] else words

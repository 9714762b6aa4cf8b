"""The programs that a command will probably start, behind wrappers and inside shell scripts."""

from __future__ import annotations

import os

from ..base import files, procfs
from ..base.hints import Iterator, Mapping, Record, Sequence

_MAX_SCRIPT_BYTES = 1 << 18
_MAX_TEXTS = 16  # scripts may call each other without end
# rankbind exports these, so the command will find other values in them than we do.
_OURS = (
    "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "NNODES", "GROUP_RANK",
    "GROUP_WORLD_SIZE", "NPROC_PER_NODE", "MASTER_ADDR", "MASTER_PORT",
)  # fmt: skip

# An offset in one of the command's arguments (by its number) or in a variable (by its name).
Position = tuple[int | str, int]


class Word(Record):
    """A word of a command. Its positions are None in a file, where we cannot insert flags."""

    text: str
    end: Position | None
    inner: str  # what a shell would read if it ran this word: no outer quotes, nothing filled in
    start: Position | None  # of `inner`
    is_quoted: bool = False


class Program(Record):
    words: tuple[str, ...]  # from its own name on
    ends: tuple[Position | None, ...]  # where flags could be inserted after each word
    wrappers: tuple[str, ...] = ()  # the words before its name
    in_shell: bool = False  # it was found in a shell's text, so it is only a guess
    is_conditional: bool = False
    folder: str = ""  # where an earlier `cd` has gone

    @property
    def name(self) -> str:
        return os.path.basename(self.words[0])

    def locate(self, path: str) -> str:
        return _located(self.folder, path)

    def python(self) -> tuple[str, str, int]:
        """What it runs as Python: `-c`, `-m` or ""; the code, module or file; that word's index."""
        words, position = self.words, 1
        if not is_python(words[0]):
            return "", words[0] if self.name.endswith(".py") else "", 0
        while position < len(words) and (word := words[position]).startswith("-"):
            switches = word[1:].lstrip("bBdEiIOPqsSuvx")
            if switches.startswith(("c", "m")):
                position += not switches[1:]
                target = switches[1:] or "".join(words[position : position + 1])
                return f"-{switches[0]}", target, position
            position += 2 if switches in ("W", "X") else 1
        return "", "".join(words[position : position + 1]), position


def is_python(word: str) -> bool:
    return os.path.basename(word).rstrip("0123456789.t") in ("python", "pypy")


def shell_operand(words: Sequence[str]) -> tuple[int, bool]:
    """The index of a shell's script or text, and whether it is a text, as in `bash -lc TEXT`."""
    position, is_text = 1, False
    while position < len(words) and (word := words[position]).startswith(("-", "+")):
        is_short = not word.startswith("--")
        is_text |= is_short and "c" in word
        position += 2 if is_short and word.endswith(("o", "O")) else 1  # as in `-o pipefail`
    return position, is_text


def started(words: Sequence[str], environ: Mapping[str, str]) -> list[Program]:
    """The command's own program, and then those in the shell text or script that it runs."""
    if is_python(words[0]):  # the common case, which needs nothing more
        return [Program(tuple(words), tuple((n, len(word)) for n, word in enumerate(words)))]
    arguments = [_literal(word, number) for number, word in enumerate(words)]
    return list(_Reader(environ).command(arguments, None, is_conditional=False))


def running(pid: int) -> Program:
    words = tuple(procfs.command(pid)) or ("",)
    return Program(words, (None,) * len(words), folder=procfs.working_folder(pid))


def is_file(path: str) -> bool:
    """False for a pipe or stdin, which reading would empty."""
    return os.path.isfile(path) and not path.startswith(("/dev/fd", "/dev/std", "/proc/"))


def executable(name: str, environ: Mapping[str, str]) -> str:
    folders = [""] if "/" in name else environ.get("PATH", os.defpath).split(":")
    paths = (os.path.join(folder, name) for folder in folders)
    return next((path for path in paths if is_file(path) and os.access(path, os.X_OK)), "")


def _literal(text: str, source: int | str | None = None) -> Word:
    if source is None:
        return Word(text, None, text, None)
    return Word(text, (source, len(text)), text, (source, 0))


def _located(folder: str, path: str) -> str:
    """The `cd` may have been in a subshell, so a file that is not there is looked for here."""
    moved = os.path.join(folder, path)
    return moved if folder and os.path.exists(moved) else path


class _Reader:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._texts = 0
        self._folder = ""

    def command(
        self, words: Sequence[Word], values: dict[str, list[Word]] | None, is_conditional: bool
    ) -> Iterator[Program]:
        """`values` are the variables of the shell that runs this command, if a shell does."""
        from .wrappers import program_position

        start = program_position([word.text for word in words])
        wrappers, words = tuple(word.text for word in words[:start]), words[start:]
        texts, ends = tuple(word.text for word in words), tuple(word.end for word in words)
        yield Program(texts, ends, wrappers, values is not None, is_conditional, self._folder)
        position, is_text = 0, texts[0] == "eval"
        if is_text or texts[0] in (".", "source"):
            position = 1
        elif os.path.basename(texts[0]) in procfs.SHELLS:
            position, is_text = shell_operand(texts)
        elif values is not None and "/" not in texts[0]:
            return  # looking up each of a script's commands on PATH would slow every start
        if position < len(words) and self._texts < _MAX_TEXTS:
            text = words[position] if is_text else self._script(texts[position], position > 0)
            if text.inner:
                self._texts += 1
                values = {**(values or {}), "@": list(words[position + 1 + is_text :])}
                yield from self._commands_in(text, values, is_conditional)

    def _script(self, name: str, is_given_to_shell: bool) -> Word:
        """The file's text; empty unless it is a shell script."""
        path = _located(self._folder, name)
        if not is_given_to_shell:
            path = executable(path, self._environ)
            first_line = (files.read(path, 64) or "").partition("\n")[0].replace("/", " ").split()
            if procfs.SHELLS.isdisjoint(first_line) and not name.endswith(".sh"):
                return _literal("")
        return _literal((is_file(path) and files.read(path, _MAX_SCRIPT_BYTES)) or "")

    def _commands_in(
        self, text: Word, values: dict[str, list[Word]], is_conditional: bool
    ) -> Iterator[Program]:
        from . import shell
        from .wrappers import is_assignment

        for name, value in self._environ.items():
            if name not in _OURS and name in text.inner:
                values.setdefault(name, [_literal(value, name)])
        for words, in_branch in shell.commands(text):
            settings = [word for word in words if is_assignment(word.text)]
            if words == settings or words[0].text in ("export", "local", "readonly"):
                for word in settings:
                    name, _, value = word.text.partition("=")
                    values.pop(name.removesuffix("+"), None)
                    if not (in_branch or value.startswith("(")):
                        values[name] = [
                            word._replace(text=value) if word.inner == value else _literal(value)
                        ]
                continue
            while is_assignment(words[0].text):
                del words[0]
            words = [part for word in words for part in shell.expand(word, values)]
            if words[1:] and words[0].text in ("cd", "pushd"):
                self._folder = _located(self._folder, os.path.expanduser(words[-1].text))
            elif words:
                yield from self.command(words, values, is_conditional or in_branch)

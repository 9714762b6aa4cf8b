"""The programs that a command will start: itself, behind wrappers, in shells' texts and scripts."""

from __future__ import annotations

import os

from ..base import files, procfs
from ..base.records import TYPE_CHECKING, Record
from .words import Word, is_python, python_target, shell_operand, written

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from .shell import Simple
    from .words import Spot

    Values = dict[str, Sequence[Word]]

_MAX_SCRIPT = 1 << 18
_MAX_SCRIPTS = 8
_MAX_VALUE = 1 << 14  # as each line may double a variable
_MAX_CALLS = 200  # of texts and functions, which may call each other without end
_DECLARING = ("export", "local", "declare", "readonly")
_FORGETTING = ("for", "select", "read", "unset")
# The command will find other values in these than we do, since we export them.
_OURS = (
    "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "NNODES", "GROUP_RANK",
    "GROUP_WORLD_SIZE", "NPROC_PER_NODE", "MASTER_ADDR", "MASTER_PORT",
)  # fmt: skip


class Program(Record):
    words: tuple[str, ...]  # from its own name on
    spots: tuple[Spot | None, ...]  # where text could be put after each of these
    wrappers: tuple[str, ...] = ()  # the words before it
    in_shell: bool = False
    is_conditional: bool = False
    folder: str = ""  # to which a shell has changed before it

    @property
    def name(self) -> str:
        return os.path.basename(self.words[0])

    def locate(self, path: str) -> str:
        return _located(self.folder, path)

    def python(self) -> tuple[str, str, int]:
        """As `python_target`; the target is empty if this runs no Python."""
        if is_python(self.words[0]):
            return python_target(self.words)
        return "", self.words[0] if self.name.endswith(".py") else "", 0


def started(words: Sequence[str], environ: Mapping[str, str]) -> list[Program]:
    """In order. Any other word of the command, whatever it spells, is no program."""
    if is_python(words[0]):  # the common case, which needs nothing more
        return [Program(tuple(words), tuple((n, len(word)) for n, word in enumerate(words)))]
    arguments = [written(word, number) for number, word in enumerate(words)]
    try:
        return list(_Walk(environ).command(arguments, None, is_conditional=False))
    except RecursionError:
        return []


def running(pid: int) -> Program:
    words = tuple(procfs.command(pid)) or ("",)
    return Program(
        words, (None,) * len(words), in_shell=True, folder=files.link(f"/proc/{pid}/cwd")
    )


def _located(folder: str, path: str) -> str:
    """A `cd` may have been a subshell's, so a file that is not there is sought where we are."""
    moved = os.path.join(folder, path)
    return moved if folder and os.path.exists(moved) else path


def is_file(path: str) -> bool:
    """Never a pipe or stdin, which reading would empty."""
    return os.path.isfile(path) and not path.startswith(("/dev/fd", "/dev/std", "/proc/"))


def executable(name: str, environ: Mapping[str, str]) -> str:
    folders = [""] if "/" in name else environ.get("PATH", os.defpath).split(":")
    paths = (os.path.join(folder, name) for folder in folders)
    return next((path for path in paths if is_file(path) and os.access(path, os.X_OK)), "")


class _Walk:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._scripts: list[str] = []
        self._functions: dict[str, list[Simple]] = {}
        self._calls = 0
        self._folder = ""

    def command(
        self,
        words: Sequence[Word],
        values: Values | None,
        is_conditional: bool,
        here_document: Word | None = None,
    ) -> Iterator[Program]:
        """`values` are the variables of the shell that runs it, if one does."""
        from .wrappers import program_position

        start = program_position([word.text for word in words])
        wrappers, words = tuple(word.text for word in words[:start]), words[start:]
        spots = tuple(word.spots[-1] if word.text else None for word in words)
        texts = tuple(word.text for word in words)
        yield Program(texts, spots, wrappers, values is not None, is_conditional, self._folder)
        text, arguments = self._shell_input(words, here_document, values is not None)
        if text:
            inner = dict(values or {})
            for setting in wrappers:  # as in `env NAME=value bash`
                name, _, value = setting.partition("=")
                inner |= {name: [written(value)]} if value else {}
            folder = self._folder
            yield from self._text(text, _with_arguments(inner, arguments), is_conditional)
            self._folder = folder

    def _shell_input(
        self, words: Sequence[Word], here_document: Word | None, in_shell: bool
    ) -> tuple[Word | None, Sequence[Word]]:
        """The text that a shell or a shell script will run, and its `$1` and following."""
        first = words[0]
        if first.name in procfs.SHELLS:
            position, is_text = shell_operand([word.text for word in words])
            if position >= len(words):
                return here_document, ()
            if is_text:
                return words[position], words[position + 2 :]
            return self._script(words[position].text), words[position + 1 :]
        if "/" not in first.text and in_shell and not first.text.endswith(".sh"):
            return None, ()  # looking up each of a script's commands would slow every start
        path = executable(
            _located(self._folder, first.text) if "/" in first.text else first.text, self._environ
        )
        interpreter = (files.read(path, 64) or "").partition("\n")[0] if path else ""
        names = map(os.path.basename, interpreter.split())
        is_script = interpreter.startswith("#!") and not procfs.SHELLS.isdisjoint(names)
        if not is_python(first.text) and (is_script or first.text.endswith(".sh")):
            return self._script(path or first.text), words[1:]
        return None, ()

    def _script(self, path: str) -> Word | None:
        path = _located(self._folder, path)
        if self._scripts and not is_file(path):  # as with `$(dirname $0)/inner.sh`
            path = os.path.join(os.path.dirname(self._scripts[-1]), os.path.basename(path))
        if len(self._scripts) == _MAX_SCRIPTS or not is_file(path):
            return None
        self._scripts.append(path)
        return written(files.read(path, _MAX_SCRIPT) or "")

    def _text(self, text: Word, values: Values, is_conditional: bool) -> Iterator[Program]:
        from .shell import parse

        for name, value in self._environ.items():
            if name not in values and name not in _OURS and name in text.text:
                values[name] = [written(value, name)]
        own: list[Simple] = []
        for simple in parse(text):
            (self._functions.setdefault(simple.function, []) if simple.function else own).append(
                simple
            )
        yield from self._run(own, values, is_conditional)

    def _run(
        self, body: Sequence[Simple], values: Values, is_conditional: bool
    ) -> Iterator[Program]:
        self._calls += 1
        for simple in body if self._calls < _MAX_CALLS else ():
            in_branch = is_conditional or simple.is_conditional
            words = _assign_and_expand(simple.words, values, in_branch)
            name = words[0].text if words else ""
            if name in self._functions:
                inner = _with_arguments(dict(values), words[1:])
                yield from self._run(self._functions[name], inner, in_branch)
            elif name == "eval":
                spots = [spot for word in words[1:] for spot in (*word.spots, None)]
                text = "".join(f"{word.text} " for word in words[1:])
                yield from self._text(Word(text, spots), values, in_branch)
            elif name in (".", "source") and words[1:]:
                if script := self._script(words[1].text):
                    yield from self._text(script, values, in_branch)
            elif name in ("shift", "set") and (name == "shift" or "--" in (w.text for w in words)):
                _with_arguments(values, None)
            elif name in ("cd", "pushd") and words[1:]:
                folder = os.path.join(self._folder, os.path.expanduser(words[-1].text))
                self._folder = folder if os.path.isdir(folder) else self._folder
            elif name in _FORGETTING:
                values |= {word.text: [_UNKNOWN] for word in words[1:] if word.text.isidentifier()}
            elif name:
                yield from self.command(words, values, in_branch, simple.here_document)
                if not simple.is_conditional and (name == "exit" or (name == "exec" and words[1:])):
                    return


_UNKNOWN = written("$?")


def _with_arguments(values: Values, arguments: Sequence[Word] | None) -> Values:
    for name in "@*123456789":
        values.pop(name, None)
    if arguments is not None:
        values["@"] = values["*"] = arguments
        values |= {str(number): [word] for number, word in enumerate(arguments[:9], 1)}
    return values


def _assign_and_expand(words: Sequence[Word], values: Values, in_branch: bool) -> list[Word]:
    """The command's words. A line of nothing but assignments changes `values` instead."""
    from .shell import expand
    from .wrappers import is_assignment

    if words[0].text in _DECLARING:
        words = [word for word in words if is_assignment(word.text)]
    start = next((n for n, word in enumerate(words) if not is_assignment(word.text)), len(words))
    if words[start:]:
        return [field for word in words[start:] for field in expand(word, values)]
    for word in words:
        name, _, text = word.text.partition("=")
        value = expand(word.part(len(name) + 1), values, splits=False)
        is_known = not (in_branch or name.endswith("+") or text.startswith("(") or value[1:])
        is_short = sum(len(each.text) for each in value) < _MAX_VALUE
        values[name.removesuffix("+")] = value if is_known and is_short else [_UNKNOWN]
    return []

"""What the user's source says about a line: what it calls, and under which condition it runs."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ..evidence import UNDER_ANY, UNDER_RANK, Frame
from ..hook import frames
from ..hook.facts import Span
from .beat import read_part

_MAX_BYTES = 1 << 20
_ABOUT_RANK = re.compile(
    r"(^|_)rank|main_process|is_main|master|global_zero|process_zero|process_index|is_chief", re.I
)
_ENDLESS = {"count", "cycle", "repeat"}
_CLOCKS = {"time", "monotonic", "perf_counter", "process_time", "thread_time", "now"}
_Branch = ast.If | ast.IfExp


@lru_cache(maxsize=32)
def _tree(path: str) -> ast.AST:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(read_part(path, 0, _MAX_BYTES))
    except (SyntaxError, ValueError, RecursionError):  # perhaps written for a newer Python
        return ast.Module([], [])


def _holds(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", 0) <= line <= (getattr(node, "end_lineno", 0) or 0)


def _names_called(nodes: Sequence[ast.AST], line: int | None = None) -> list[str]:
    calls = (n for node in nodes for n in ast.walk(node) if isinstance(n, ast.Call))
    return [
        getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        for call in calls
        if line is None or call.lineno == line
    ]


@lru_cache(maxsize=256)
def calls_at(frame: Frame, root: str = "") -> tuple[str, ...]:
    """The functions that a line calls. Those written in C have no frame to show it."""
    return tuple(_names_called([_tree(root + frame.file)], frame.line))


@lru_cache(maxsize=256)
def is_open_loop(span: Span, root: str = "") -> bool:
    """Whether the innermost loop around these lines may go on for ever."""
    loops = [
        node
        for node in ast.walk(_tree(root + span.frame.file))
        if isinstance(node, ast.For | ast.While)
        and _holds(node, span.frame.line)
        and _holds(node, span.last_line)
    ]
    if not loops:
        return False
    loop = max(loops, key=lambda node: node.lineno)
    if isinstance(loop, ast.For):
        return bool(_ENDLESS.intersection(_names_called([loop.iter])))
    tests = [node.test for node in ast.walk(loop) if isinstance(node, ast.While | ast.If)]
    return not _CLOCKS.intersection(_names_called(tests))


def condition(stack: Sequence[Frame], root: str = "") -> str:
    own = [frame for frame in stack if frames.distance(frame.file) != frames.FOREIGN]
    found = [_condition_of(root + frame.file, frame.line) for frame in own]
    return UNDER_RANK if UNDER_RANK in found else found[0] if found else ""


@lru_cache(maxsize=1024)
def _condition_of(path: str, line: int) -> str:
    found = ""
    for branch, taken, other in _branches_around(_tree(path), line):
        # `if rank == 0: broadcast(x) else: broadcast(y)` is made by every rank.
        if "__name__" in _names_in(branch.test) or set(_names_called(taken, line)) & set(
            _names_called(other)
        ):
            continue
        if _picks_a_rank(branch.test):
            return UNDER_RANK
        found = UNDER_ANY
    return found


def _branches_around(
    node: ast.AST, line: int
) -> Iterator[tuple[_Branch, Sequence[ast.AST], Sequence[ast.AST]]]:
    """Each with the arm that holds the line, and its other arm."""
    children = list(ast.iter_child_nodes(node))
    for position, child in enumerate(children):
        if isinstance(child, ast.If) and isinstance(child.body[-1], ast.Return | ast.Continue):
            rest = children[position + 1 :]  # `if rank != 0: return` guards all that follows
            if any(_holds(later, line) for later in rest):
                yield child, rest, child.body
        if not _holds(child, line):
            continue
        if isinstance(child, _Branch):
            arms = [arm if isinstance(arm, list) else [arm] for arm in (child.body, child.orelse)]
            for taken, other in (arms, arms[::-1]):
                if any(_holds(part, line) for part in taken):
                    yield child, taken, other
        yield from _branches_around(child, line)


def _names_in(test: ast.AST) -> list[str]:
    words = (getattr(n, field, None) for n in ast.walk(test) for field in ("id", "attr", "value"))
    return [word for word in words if isinstance(word, str)]


def _picks_a_rank(test: ast.AST) -> bool:
    """Not `rank in members`, which picks a group, nor `local_rank != -1`, which picks none."""
    for node in ast.walk(test):
        if isinstance(node, ast.Compare) and any(map(_ABOUT_RANK.search, _names_in(node))):
            other = node.comparators[0]
            if isinstance(other, ast.List | ast.Tuple):  # `local_rank in [-1, 0]`
                return "0" in map(ast.unparse, other.elts)
            return isinstance(node.ops[0], ast.Eq | ast.NotEq) and ast.unparse(other) != "-1"
    return any(map(_ABOUT_RANK.search, _names_in(test)))

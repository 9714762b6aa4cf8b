"""Whether a Python program would fail without LOCAL_RANK, from its syntax tree.

Only code that can run counts: that of the script, of the user's modules that it imports, and of
the functions and classes that such code names.
"""

from __future__ import annotations

import _ast as ast  # the wrapper module would load enum
import warnings

from ..base import files
from ..base.records import TYPE_CHECKING
from .sources import module_files

if TYPE_CHECKING:
    from collections.abc import Iterator

_NAME = "LOCAL_RANK"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CATCHING = ("KeyError", "TypeError", "LookupError", "Exception", "BaseException")
_LIGHTNING = ("lightning", "pytorch_lightning", "lightning_fabric")
_STARTS_RANKS = ("Trainer", "Fabric", "LightningModule", "LightningCLI")


def is_needed(path: str, text: str) -> bool:
    code = _Code(path)
    try:
        code.add(path, text)
    except RecursionError:
        return False
    # Lightning sets it for the ranks that it starts, and takes it to mean that they have been.
    has_lightning = code.packages.intersection(_LIGHTNING) and code.names.intersection(
        _STARTS_RANKS
    )
    return code.insists and not code.sets_it and not has_lightning


class _Code:
    def __init__(self, main: str) -> None:
        self._main = main
        self._paths = {main}
        self._unnamed: dict[str, list[tuple[ast.AST, str]]] = {}  # definitions, with their files
        self.names: set[str] = set()
        self.packages: set[str] = set()
        self.insists = False
        self.sets_it = False

    def add(self, path: str, text: str) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the script's own interpreter will give them
                tree = compile(text, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        except (SyntaxError, ValueError):
            return
        self._visit(tree, path, is_guarded=False)

    def _visit(self, node: ast.AST, path: str, is_guarded: bool) -> None:
        """`is_guarded`: the code around it copes with the variable's absence."""
        if isinstance(node, _DEFINITIONS) and not self._is_used(node):
            self._unnamed.setdefault(node.name, []).append((node, path))
            return
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, path)
        elif name := _name_of(node):
            self._use(name)
        self.insists |= not is_guarded and _insists(node)
        self.sets_it |= _sets(node)
        children = list(_children(node))
        if isinstance(node, ast.If) and self._is_false(node.test, path):
            children = list(node.orelse)
        is_guarded |= _copes(node)
        for child in children:
            self._visit(child, path, is_guarded)
            is_guarded |= isinstance(child, ast.If) and _copes(child)  # it may have returned

    def _is_used(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
        return node.name in self.names or node.name.startswith("__") or bool(node.decorator_list)

    def _use(self, name: str) -> None:
        self.names.add(name)
        for definition, path in self._unnamed.pop(name, ()):
            self._visit(definition, path, is_guarded=False)

    def _is_false(self, test: ast.AST, path: str) -> bool:
        if isinstance(test, ast.Compare) and _is_text(test.comparators[0], "__main__"):
            return path != self._main and isinstance(test.ops[0], ast.Eq)
        is_constant = isinstance(test, ast.Constant) and not test.value
        return is_constant or _name_of(test) == "TYPE_CHECKING"

    def _import(self, node: ast.Import | ast.ImportFrom, path: str) -> None:
        package = ""
        if isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
        for alias in node.names:
            self.packages.add((package + alias.name).partition(".")[0])
            for found in module_files(package + alias.name, path, self._main):
                if found not in self._paths:
                    self._paths.add(found)
                    self.add(found, files.read(found) or "")
            if alias.asname:
                self._use(alias.name)


def _children(node: ast.AST) -> Iterator[ast.AST]:
    for field in node._fields:
        value = getattr(node, field, None)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield child


def _name_of(node: ast.AST | None) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _is_text(node: ast.AST, text: str = _NAME) -> bool:
    return isinstance(node, ast.Constant) and node.value == text


def _is_item(node: ast.AST, context: type) -> bool:
    """`environ["LOCAL_RANK"]`."""
    if not isinstance(node, ast.Subscript) or not isinstance(node.ctx, context):
        return False
    return _name_of(node.value) == "environ" and _is_text(node.slice)


def _is_call(node: ast.AST, *functions: str) -> bool:
    """With the variable's name as the first argument."""
    if not isinstance(node, ast.Call) or not node.args:
        return False
    return _name_of(node.func) in functions and _is_text(node.args[0])


def _insists(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and _name_of(node.func) == "int" and node.args:
        inner = node.args[0]
        has_default = isinstance(inner, ast.Call) and bool(inner.args[1:] or inner.keywords)
        return _is_call(inner, "get", "getenv") and not has_default
    return _is_item(node, ast.Load)


def _sets(node: ast.AST) -> bool:
    return _is_item(node, ast.Store) or _is_call(node, "setdefault")


def _copes(node: ast.AST) -> bool:
    if isinstance(node, ast.Try):
        kinds = [handler.type for handler in node.handlers]
        kinds += [each for kind in kinds if isinstance(kind, ast.Tuple) for each in kind.elts]
        return any(kind is None or _name_of(kind) in _CATCHING for kind in kinds)
    if isinstance(node, ast.If | ast.IfExp):
        return _asks(node.test)
    return isinstance(node, ast.BoolOp) and _asks(node)


def _asks(test: ast.AST) -> bool:
    """Whether a condition looks if the variable is there."""
    if isinstance(test, ast.Compare) and _is_text(test.left):
        return True
    if _insists(test):
        return False
    return _is_call(test, "get", "getenv") or any(map(_asks, _children(test)))

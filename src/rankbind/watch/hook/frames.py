"""Stacks as plain data, innermost frame first, and which of their frames are the user's own."""

from __future__ import annotations

import gc
import sys
from _operator import attrgetter, methodcaller
from itertools import accumulate, chain, repeat, starmap, takewhile

from . import CODE_NAME
from .hints import TYPE_CHECKING, Any, Callable, Iterable, Record, Sequence

if TYPE_CHECKING:
    from typing import TypeVar

    Place = tuple[str, int, str]  # file, line, function
    F = TypeVar("F", bound=Place)
else:
    Place = tuple

OWN, INSTALLED, FOREIGN = 0, 1, 2
# Where the user's own code is installed too, these are still not it.
_FRAMEWORKS = {
    "accelerate", "click", "datasets", "deepspeed", "hydra", "jax", "jaxlib", "lightning",
    "lightning_fabric", "lightning_utilities", "numpy", "pytorch_lightning", "rankbind", "torch",
    "torchvision", "tqdm", "transformers",
}  # fmt: skip
_MAX_FRAMES = 150
_OWN_FRAMES = 4
_place = attrgetter("f_code.co_filename", "f_lineno", "f_code.co_name")
_distances: dict[str, int] = {}


class Frame(Record):
    file: str
    line: int
    function: str


def as_frame(place: Place) -> Frame:
    return Frame(place[0][-300:], place[1] or 0, place[2][:100])


def as_frames(stack: Sequence[Place]) -> tuple[Frame, ...]:
    return tuple(map(as_frame, stack))


def _running(ident: int, read: Callable[[Any], Any]) -> list[Any]:
    """What `read`, which must be written in C, finds in each frame of a running thread.

    A function's locals live for as long as anybody holds its frame. So the frames are fetched,
    read and dropped within one call of `list`, which runs no bytecode and so keeps the GIL.
    """
    first = map(methodcaller("get", ident), starmap(sys._current_frames, [()]))
    frames: Iterable[Any] = accumulate(chain(first, repeat("f_back", _MAX_FRAMES)), getattr)
    return _at_once(map(read, takewhile(bool, frames)))


def of_thread(ident: int) -> list[Place]:
    return [place for place in _running(ident, _place) if not is_hook(place[0])]


def code_of_thread(ident: int) -> list[Any]:
    return _running(ident, attrgetter("f_code"))


def other_threads(main: int) -> list[int]:
    idents = _at_once(chain.from_iterable(starmap(sys._current_frames, [()])))
    return [ident for ident in idents if ident != main]


def _at_once(items: Iterable[Any]) -> list[Any]:
    # Before Python 3.12 an allocation may start the collector, which runs bytecode.
    pauses = [()] if sys.version_info < (3, 12) and gc.isenabled() else []
    try:
        found = list(chain(starmap(gc.disable, pauses), items, starmap(gc.enable, pauses)))
    except BaseException:
        if pauses:
            gc.enable()
        raise
    return list(filter(None, found))


def of_traceback(step: Any) -> list[Place]:
    places = []
    while step:
        code = step.tb_frame.f_code
        places.append((code.co_filename, step.tb_lineno, code.co_name))
        step = step.tb_next
    return [place for place in reversed(places[-_MAX_FRAMES:]) if not is_hook(place[0])]


def is_hook(file: str) -> bool:
    return file == CODE_NAME or "/_rankbind_hook/" in file or "rankbind/watch/hook/" in file


def is_standard(file: str) -> bool:
    """Whether the file belongs to Python's standard library."""
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    is_in_lib = "/lib/python3." in file or "/lib64/python3." in file
    return file.startswith("<frozen ") or (is_in_lib and not is_installed)


def is_script(stack: Sequence[Place]) -> bool:
    """Whether a main thread with this stack still runs its script, and not Python's shutdown."""
    return bool(stack) and stack[-1][2] in ("<module>", "_run_module_as_main")


def distance(file: str) -> int:
    """How far a file is from being the user's own."""
    if file not in _distances:
        if len(_distances) > 10_000:  # generated code has ever new names
            _distances.clear()
        _distances[file] = _classify(file)
    return _distances.get(file, FOREIGN)


def _classify(file: str) -> int:
    is_generated = file.startswith("<") and file not in ("<string>", "<stdin>")
    ours = (getattr(sys.modules.get("rankbind"), "__file__", None) or "").rpartition("/")[0]
    is_ours = file.startswith("rankbind/") or (ours and file.startswith(f"{ours}/"))
    if is_generated or is_ours or is_hook(file) or "/torchinductor_" in file:
        return FOREIGN
    for folder in ("/site-packages/", "/dist-packages/"):
        if folder in file:
            package = file.rpartition(folder)[2].partition("/")[0]
            return FOREIGN if package in _FRAMEWORKS else INSTALLED
    if is_standard(file):
        return FOREIGN
    is_command = file.rpartition("/")[0].endswith("/bin") and not file.endswith(".py")
    return INSTALLED if is_command else OWN


def own_frames(stack: Sequence[F]) -> list[F]:
    """The user's own, or else the nearest thing to them."""
    distances = [distance(place[0]) for place in stack]
    nearest = min(distances, default=OWN)
    return [stack[depth] for depth, far in enumerate(distances) if far == nearest]


def shorten(stack: Sequence[F]) -> list[F]:
    """What a verdict can use: the user's innermost frames, after the one that they have called."""
    own = own_frames(stack)[:_OWN_FRAMES]
    depth = stack.index(own[0]) if own else 0
    # Decorators stand between a call and the function whose name the user knows.
    called = [place for place in stack[:depth] if not is_decorator(place[2])]
    return [*called[-1:], *own]


def is_decorator(function: str) -> bool:
    return "wrap" in function or "decorate" in function or function in ("inner", "_fn")

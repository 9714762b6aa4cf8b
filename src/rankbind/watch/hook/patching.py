"""How probes attach to a library, without its users noticing."""

from __future__ import annotations

import sys

from . import frames
from .hints import Any, Callable, Iterable

_COPIED = ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__")
_awaited: dict[str, list[Callable[[Any], object]]] = {}
kernels: dict[str, object] = {}  # torch's libraries by namespace; dropping one removes its kernels


def guarded(action: Callable[..., Any], *arguments: object) -> Any:
    """A fault in the hook is not the script's problem."""
    try:
        return action(*arguments)
    except Exception as error:
        if not is_own_error(error):
            raise
        return None


def is_own_error(error: Exception) -> bool:
    """Whether an exception that has passed through the hook is a fault of the hook.

    A signal handler may raise anywhere, and so may another thread. To swallow such an exception
    would lose a time-out or a preemption, so only what the hook itself can have caused is ours.
    """
    is_plain = type(error).__module__.partition(".")[0] in ("builtins", "struct", "torch")
    if not is_plain or isinstance(error, TimeoutError):
        return False
    return all(
        "signal" not in file.rpartition("/")[2]  # torch's DataLoader handles SIGCHLD
        and ("/elastic/" not in file if "/torch/" in file else frames.is_standard(file))
        for file, _, _ in frames.of_traceback(error.__traceback__)
    )


def hide_frame(error: BaseException) -> None:
    """Call it before `raise` in a wrapper, whose line then stays out of the traceback."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next


def wrap(
    owner: object,
    name: str,
    before: Callable[..., Any],
    after: Callable[[Any, bool], object] | None = None,
) -> None:
    """`before` gets the call's arguments. A library that lacks the function is left alone.

    Unless `before` returns None, `after` gets that result, and whether the call has returned.
    """
    original = getattr(owner, name, None)
    if original is None:
        return

    def wrapper(*arguments: object, **named: object) -> object:
        note = guarded(before, arguments, named)
        has_returned = False
        try:
            result = original(*arguments, **named)
            has_returned = True
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            if after and note is not None:
                guarded(after, note, has_returned)
        return result

    setattr(owner, name, disguise(wrapper, original))


def disguise(wrapper: Callable[..., object], original: object) -> Callable[..., object]:
    for attribute in _COPIED:
        if hasattr(original, attribute):
            setattr(wrapper, attribute, getattr(original, attribute))
    # `_torchdynamo_disable` keeps torch.compile from tracing into the wrapper.
    vars(wrapper).update(__wrapped__=original, _torchdynamo_disable=True)
    return wrapper


def after_import(name: str, attach: Callable[[Any], object]) -> None:
    """Call `attach` with that module, as soon as it has been imported."""
    if name in sys.modules:
        guarded(attach, sys.modules[name])
    else:
        _awaited.setdefault(name, []).append(attach)


def on_import(callback: Callable[[str], None]) -> None:
    """Call back with each module's name, as soon as it has run.

    A finder would show in `sys.meta_path` and in the tracebacks of imports. But every Python passes
    each finished import to the function that serves `python -v`.
    """
    machinery: Any = sys.modules["_frozen_importlib"]
    original = machinery._verbose_message

    def report(message: str, *arguments: object, **named: object) -> None:
        original(message, *arguments, **named)
        if message == "import {!r} # {!r}":
            guarded(callback, arguments[0])
            for attach in _awaited.pop(str(arguments[0]), ()):
                guarded(attach, sys.modules.get(str(arguments[0])))

    machinery._verbose_message = report


def register_kernels(namespace: str, names: Iterable[str], make_kernel: Callable[..., Any]) -> None:
    """Put a kernel in front of each of those operators that this version of torch has."""
    torch = sys.modules["torch"]
    hide_from_compiler(torch)
    library = torch._C._dispatch_library("IMPL", namespace, "", __file__, 0)
    # This key comes after autograd, tensor subclasses and tracing, just before the backend's.
    later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    meta = torch._C.DispatchKey.Meta  # of tensors without data, whose calls reach no other rank
    for name in names:
        if (operator := getattr(getattr(torch.ops, namespace), name, None)) is not None:
            kernel = make_kernel(name, operator.default, later_keys, meta)
            library.impl(name, "BackendSelect", kernel, True)
    kernels[namespace] = library


def hide_from_compiler(torch: Any) -> None:
    """torch.compile would otherwise try to compile our functions when compiled code calls them."""
    compiler = torch._C._dynamo.eval_frame
    modules = [m for name, m in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    for code in (code for module in modules for code in _code_in(module)):
        if hasattr(compiler, "set_code_exec_strategy"):
            skip = compiler._FrameAction.SKIP
            strategy = compiler._FrameExecStrategy(skip, compiler._FrameAction.DEFAULT)
            compiler.set_code_exec_strategy(code, strategy)
        else:
            compiler.skip_code(code)


def _code_in(module: object) -> list[Any]:
    values = list(vars(module).values())
    classes = [value for value in values if isinstance(value, type)]
    values += [value for kind in classes for value in vars(kind).values()]
    found = [value.__code__ for value in values if isinstance(value, type(wrap))]
    for code in found:  # and the functions within them
        found += [inner for inner in code.co_consts if isinstance(inner, type(code))]
    return [code for code in found if frames.is_hook(code.co_filename)]

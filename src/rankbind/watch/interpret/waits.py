"""Whether a stack by itself shows a wait for other ranks."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .. import stacks
from ..evidence import Frame

# Whoever rests with one of these innermost is inside a collective, or setting a group up.
_TORCH_FILES = (
    "torch/distributed/distributed_c10d.py",
    "torch/distributed/rendezvous.py",
    "torch/distributed/utils.py",
    "torch/nn/parallel/distributed.py",
)
_COLLECTIVE = (
    r"(process_)?all_?(reduce|gather|to_?all)v?|reduce(_scatter)?|gatherv?|scatterv?|broadcast|bcast"
    r"|(monitored_)?barrier|recv|s?send|sendrecv|(init|destroy)_process_group|new_group"
)
_WAITING_FUNCTION = re.compile(rf"{_COLLECTIVE}|backward|sync_global_devices", re.I)
# On a GPU, Python runs ahead and waits where it needs a result.
_WAITING_CALL = re.compile(rf"{_COLLECTIVE}|item|synchronize|block_until_ready|waitall", re.I)
# These would be a loader's pipe or a download, not another rank.
_NOT_RANKS = ("/multiprocessing/connection.py", "/socket.py", "/ssl.py")


def in_torch(stack: Sequence[Frame]) -> str:
    """The function of torch.distributed that it is in, if any. `stack` is whole."""
    if any(frame.function == "wait_tensor" for frame in stack[:3]):
        return "wait_tensor"
    if not stack or not stack[0].file.endswith(_TORCH_FILES):
        return ""
    return [frame for frame in stack if frame.file == stack[0].file][-1].function


def in_jax(stack: Sequence[Frame]) -> str:
    """Any result may be a collective's, so whoever rests in JAX may be waiting."""
    return stacks.shorten(stack)[0].function if stack and "/jax/" in stack[0].file else ""


def by_names(stack: Sequence[Frame], called: Sequence[str]) -> str:
    """A guess, for libraries that have no probe. `called` are the names on the innermost line."""
    own = stacks.own_frame(stack)
    if own is None or stack[0].file.endswith(_NOT_RANKS):
        return ""
    for frame in reversed(stack[: stack.index(own) + 1]):
        if _WAITING_FUNCTION.fullmatch(name := frame.function.rpartition(".")[2]):
            return name
    return next(filter(_WAITING_CALL.fullmatch, called), "")

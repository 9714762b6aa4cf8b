"""NUMA memory policy, by system call: libnuma may not be installed."""

from __future__ import annotations

import os

from ..base import files
from ..base.cpulist import format_list
from ..base.errors import RankbindError
from ..base.hints import Sequence

# set_mempolicy and migrate_pages. An unknown architecture's numbers are never guessed.
_CALLS = {"x86_64": (238, 256), "aarch64": (237, 238), "riscv64": (237, 238), "ppc64le": (261, 258)}
_MODES = {"preferred": 1, "bind": 2, "interleave": 3}
_PREFERRED_MANY = 5  # since Linux 5.15; plain "preferred" keeps only the first node


def policy_in(numa_maps_line: str) -> str:
    """The policy of a line of numa_maps, such as `default`, `bind:0` or `prefer (many):0-1`."""
    words = numa_maps_line.split()[1:3]
    two_words = len(words) == 2 and (words[1].startswith("(many)") or words[0] == "weighted")
    return " ".join(words if two_words else words[:1])


def current() -> str:
    """This process's policy; empty for the kernel's first touch."""
    policy = policy_in(files.read("/proc/self/numa_maps", limit=128) or "")
    return "" if policy in ("default", "local") else policy


def set_policy(mode: str, numa: Sequence[int], move_from: Sequence[int] = ()) -> None:
    """Applies to this thread and what it starts. Pages on `move_from` are moved over too."""
    import ctypes

    architecture = os.uname().machine
    if not numa:
        raise RankbindError("cannot set the memory policy: no node has memory")
    if architecture not in _CALLS or ctypes.sizeof(ctypes.c_void_p) != 8:
        raise RankbindError(
            f"cannot set the memory policy: its system call is unknown on {architecture}"
        )
    set_mempolicy, migrate_pages = map(ctypes.c_long, _CALLS[architecture])
    words = max(*numa, *move_from, 0) // 64 + 1
    bits = ctypes.c_ulong(64 * words + 1)  # one more, as the kernel ignores the last bit

    def mask(ids: Sequence[int]) -> object:
        parts = (sum(1 << n % 64 for n in ids if n // 64 == word) for word in range(words))
        return (ctypes.c_ulong * words)(*parts)

    syscall = ctypes.CDLL(None, use_errno=True).syscall
    modes = [_MODES[mode]]
    if mode == "preferred" and len(numa) > 1:
        modes.insert(0, _PREFERRED_MANY)
    if all(syscall(set_mempolicy, ctypes.c_long(number), mask(numa), bits) for number in modes):
        reason = os.strerror(ctypes.get_errno())
        raise RankbindError(
            f"the kernel refused the memory policy {mode}:{format_list(numa)}: {reason}"
        )
    if move_from:
        syscall(migrate_pages, ctypes.c_long(0), bits, mask(move_from), mask(numa))

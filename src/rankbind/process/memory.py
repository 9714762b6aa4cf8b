"""NUMA memory policy, by system call: libnuma may not be installed."""

from __future__ import annotations

import os

from ..base import files
from ..base.cpulist import format_list
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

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


def set_policy(mode: str, nodes: Sequence[int], move_from: Sequence[int] = ()) -> None:
    """Applies to this thread and what it starts. Pages on `move_from` are moved over too."""
    import ctypes

    calls = _CALLS.get(os.uname().machine) if ctypes.sizeof(ctypes.c_void_p) == 8 else None
    if calls is None or not nodes:
        why = (
            f"its system call is unknown on {os.uname().machine}" if nodes else "no node has memory"
        )
        raise RankbindError(f"cannot set the memory policy: {why}")
    words = max(*nodes, *move_from, 0) // 64 + 1
    bits = ctypes.c_ulong(64 * words + 1)  # the kernel ignores the last one

    def mask(members: Sequence[int]) -> object:
        parts = (sum(1 << node % 64 for node in members if node // 64 == w) for w in range(words))
        return (ctypes.c_ulong * words)(*parts)

    syscall = ctypes.CDLL(None, use_errno=True).syscall
    numbers = [_PREFERRED_MANY] * (mode == "preferred" and len(nodes) > 1) + [_MODES[mode]]
    if all(syscall(ctypes.c_long(calls[0]), ctypes.c_long(n), mask(nodes), bits) for n in numbers):
        reason = os.strerror(ctypes.get_errno())
        raise RankbindError(
            f"the kernel refused the memory policy {mode}:{format_list(nodes)}: {reason}"
        )
    if move_from:
        syscall(ctypes.c_long(calls[1]), ctypes.c_long(0), bits, mask(move_from), mask(nodes))

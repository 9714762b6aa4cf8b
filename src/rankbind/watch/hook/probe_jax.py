"""JAX: which process this is, and of how many. Its waits show only in the stack."""

from __future__ import annotations

from . import rank
from .hints import Any
from .patching import after_import


def install() -> None:
    after_import("jax._src.distributed", _attach)


def _attach(distributed: Any) -> None:
    def sample(me: rank.Rank, _elapsed: float) -> None:
        state = distributed.global_state
        if state.client is not None and not me.facts.world:
            me.facts.group_rank, me.facts.world = int(state.process_id), int(state.num_processes)

    rank.samplers.append(sample)

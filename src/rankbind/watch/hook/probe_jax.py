"""JAX: which process this is, and of how many. Its waits show only in the stack."""

from __future__ import annotations

from . import rank

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any


def attach(distributed: Any) -> None:
    def sample(me: rank.Rank, _elapsed: float) -> None:
        state = distributed.global_state
        if state.client is not None and "world" not in me.facts:
            me.facts.update(group_rank=int(state.process_id), world=int(state.num_processes))

    rank.samplers.append(sample)

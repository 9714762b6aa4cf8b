"""JAX, which takes its process count and id from arguments only."""

from __future__ import annotations

from typing import Any

from .launchers import rows
from .process.rank import Rank
from .startup.in_program import joined_placement, need

__all__ = ["initialize"]


def initialize(**arguments: Any) -> Rank:
    """`rankbind.init()`, then `jax.distributed.initialize`, whose own arguments win."""
    placed = joined_placement()
    jax, me = need("jax", "jax", __name__), placed.me
    host = f"[{me.master_addr}]" if ":" in (me.master_addr or "") else me.master_addr
    port = me.master_port or 0
    if rows.find(me.launcher).holds_port:  # the agent's own store listens on MASTER_PORT
        port += 1
    settings: dict[str, Any] = {
        "coordinator_address": f"{host}:{port}",
        "num_processes": me.world_size,
        "process_id": me.rank,
        "local_device_ids": list(me.device_indexes) or None,
        "cluster_detection_method": "deactivate",  # it would query cloud metadata
    }
    if host == "127.0.0.1":
        settings["coordinator_bind_address"] = settings["coordinator_address"]
    if not jax.distributed.is_initialized():
        jax.distributed.initialize(**settings | arguments)
    return me

"""The public answer to "who am I?"."""

from __future__ import annotations

from ..base.hints import Record


class Job(Record):
    """This process's place in its job. A value that only the meeting can supply is None."""

    role: str  # "rank", "node" or "alone"
    launcher: str
    rank: int | None
    world_size: int | None
    local_rank: int | None
    local_world_size: int | None
    node_rank: int | None
    num_nodes: int | None
    master_addr: str | None
    master_port: int | None
    sources: dict[str, str]  # field -> the variable or the reasoning that gave it


VALUES = tuple(name for name in Job._fields if name not in ("role", "launcher", "sources"))

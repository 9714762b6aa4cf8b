"""A process's numbers and address, each with its source, and what they imply for each other."""

from __future__ import annotations

from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from ..base.text import shown

if TYPE_CHECKING:
    from collections.abc import Mapping

_LESS_THAN = (
    ("rank", "world_size"),
    ("local_rank", "local_world_size"),
    ("node_rank", "num_nodes"),
    ("local_rank", "world_size"),
    ("node_rank", "world_size"),
)
_AT_MOST = (("local_world_size", "world_size"), ("num_nodes", "world_size"))


class Numbering:
    rank: int | None = None
    world_size: int | None = None
    local_rank: int | None = None
    local_world_size: int | None = None
    node_rank: int | None = None
    num_nodes: int | None = None
    master_addr: str | None = None
    master_port: int | None = None

    def __init__(self, role: str, environ: Mapping[str, str]) -> None:
        self.role = role  # "rank", "node" or "alone"
        self.environ = environ
        self.sources: dict[str, str] = {}

    @property
    def size_field(self) -> str:
        """The field that counts the processes that the launcher started: ranks, or one a node."""
        return "world_size" if self.role == "rank" else "num_nodes"

    @property
    def noun(self) -> str:
        """What messages call each of those processes."""
        return "node" if self.role == "node" else "rank"

    @property
    def spans_nodes(self) -> bool:
        """True only if that is certain."""
        partly_local = 0 < (self.local_world_size or 0) < (self.world_size or 0)
        return partly_local or (self.num_nodes or 0) > 1

    @property
    def all_ranks_local(self) -> bool:
        """True only if that is certain."""
        return self.world_size is not None and self.world_size in (1, self.local_world_size)

    def put(self, field: str, value: int | str, source: str) -> None:
        setattr(self, field, value)
        self.sources[field] = source

    def fill(self, field: str, value: int | str | None, source: str) -> None:
        if value is not None and getattr(self, field) is None:
            self.put(field, value, source)

    def fill_from(self, other: Numbering, *fields: str) -> None:
        for field in fields:
            self.fill(field, getattr(other, field), other.sources.get(field, ""))

    def forget(self, *fields: str) -> None:
        for field in fields:
            setattr(self, field, None)
            self.sources.pop(field, None)

    def cite(self, field: str) -> str:
        source = self.sources[field]
        if source in self.environ:
            return shown(source, self.environ[source])
        return f"{field}={getattr(self, field)} (from {source})"

    def contradiction(self, *fields: str) -> RankbindError:
        return RankbindError(
            f"{' and '.join(map(self.cite, fields))} contradict each other",
            "correct them, or unset them if they are left over from another job",
        )

    def check(self) -> None:
        known = {field: getattr(self, field) for field in self.sources}
        for index, count in _LESS_THAN:
            if index in known and count in known and known[index] >= known[count]:
                raise self.contradiction(index, count)
        for part, whole in _AT_MOST:
            if part in known and whole in known and known[part] > known[whole]:
                raise self.contradiction(part, whole)
        if self.num_nodes and not self.fits_on(self.num_nodes) and self.local_world_size:
            raise self.contradiction("world_size", "local_world_size", "num_nodes")

    def fits_on(self, nodes: int) -> bool:
        """Whether the ranks can be spread over that many nodes at all."""
        if self.world_size is None:
            return True
        elsewhere = self.world_size - (self.local_world_size or 1)
        if nodes == 1:
            return elsewhere == 0 or self.local_world_size is None
        return elsewhere >= nodes - 1

    def deduce(self) -> None:
        """Fill in what must be true whatever the layout."""
        if self.role != "node":
            if self.all_ranks_local:
                self.fill("num_nodes", 1, "all ranks being local")
            if self.num_nodes == 1:
                self.fill("local_rank", self.rank, "there being one node")
                self.fill("local_world_size", self.world_size, "there being one node")
            if self.rank == 0:
                self.fill("node_rank", 0, "being rank 0")
        if self.num_nodes == 1:
            self.fill("node_rank", 0, "there being one node")

"""What `inspect` has seen of one job on one host."""

from __future__ import annotations

from ...base.hints import Record
from ...findings.catalogue import Finding
from ...watch.evidence import Evidence


class SeenRank(Record):
    host: str
    pid: int
    name: str
    launcher: str
    mask_launcher: str
    rank: int | None
    local_rank: int
    state: str
    cpu_use: float  # in CPUs
    waiting: float
    is_busy: bool
    cpus: list[int]
    threads: int
    workers: int
    devices: list[dict[str, str]]  # each with its vendor and pci
    bytes_by_numa: dict[int, int]
    mask_from: tuple[int, str]  # a process's id and name; 0 if nobody narrowed the mask
    evidence: Evidence
    why_no_stack: str = ""

    @property
    def number(self) -> int:
        """A process without a launcher has only its place among those that were named."""
        return self.evidence.rank


class HostPart(Record):
    host: str
    key: str  # the same for a job's parts on all hosts
    world_size: int | None
    num_nodes: int | None
    ranks: list[SeenRank]
    findings: list[Finding]  # about placement
    absent: list[int | None]  # ranks that belong on this host; None where the number is unknown
    is_whole: bool = True  # false if more of its ranks run here than were sampled

    def renamed(self, host: str) -> HostPart:
        """Under the name by which the user knows the host."""
        ranks = [r._replace(host=host, evidence=r.evidence._replace(host=host)) for r in self.ranks]
        return self._replace(host=host, ranks=ranks)

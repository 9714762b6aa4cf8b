"""Every finding's stable code, severity and consequence."""

from __future__ import annotations

from ..base import hostlist
from ..base.hints import Iterable, Record
from ..base.text import clip, masked

_ERRORS = (
    "cannot-start", "collective-failed", "device-fault", "rank-failed", "rank-killed", "rank-left",
    "host-lost", "collective-mismatch",
)  # fmt: skip
SLOWDOWNS = (
    "slow-rank", "loader-bound", "cpu-starved", "long-pauses", "uneven-steps", "host-bound",
    "transfer-bound", "slowing", "debug-setting",
)  # fmt: skip
_NAME_THEIR_HOSTS = (*_ERRORS[2:], "rank-stuck", "memory-growth", "cannot-save", *SLOWDOWNS)
# Every code, gravest first, with its consequence. Programs match on them, so they never change.
CONSEQUENCES = {
    **dict.fromkeys(_ERRORS, ""),
    "collective-failed": "Training would fail or hang in the same way",
    "rank-stuck": "",
    "all-stuck": "",
    "no-progress": "",
    **dict.fromkeys(SLOWDOWNS, ""),
    "memory-growth": "",
    "cannot-save": "",
    "not-resumed": "",
    "rank-missing": "The others wait for it at their next collective",
    "not-checked": "",
    "not-watched": "",
    "forgot-srun": "One process does all the work while the rest of the allocation idles",
    "split-job": "The copies train separately instead of together",
    "mixed-jobs": "If they belong to different jobs, those now train as one",
    "hidden-launcher": "If a launcher started several copies, each trains alone",
    "stale-variable": "A script that read it earlier may disagree about its rank",
    "unknown-variable": "It has no effect",
    "shared-cpus": "They take turns, and every collective waits for the last",
    "one-core": "A rank's compute, loader and communication threads take turns",
    "far-cpus": "Every transfer to the device crosses the processor's interconnect",
    "far-memory": "Every copy to the device crosses the processor's interconnect",
    "unknown-locality": "Ranks are spread evenly, but may not be next to their devices",
    "shared-device": "They share its time and memory, and NCCL refuses such ranks",
    "idle-devices": "The job holds them, so no other can use them",
    "wrong-device": "The rank may be bound next to another device than its own",
    "local-rank-is-not-device": "A script that takes LOCAL_RANK as its device picks the wrong one",
    "too-many-threads": "Threads that spin while they wait slow each other severalfold",
    "too-many-workers": "The workers take turns with each other and with training",
    "one-thread": "The rank's other cores idle",
    "proc-bind": "Loader workers inherit the main thread's one core and take turns on it",
    "escaped-threads": "They run on other ranks' cores and allocate on other NUMA nodes",
    "two-binders": "The later binder wins, and neither knows about the other",
    "throttled": "All threads stop until the next period, and the other ranks wait",
    "memory-limit": "When that is full the kernel kills the rank, with memory free elsewhere",
    "odd-node": "The slowest node sets the pace of all",
    "cyclic-order": "Tensor-parallel groups are consecutive ranks, so they would span nodes",
    "bind-failed": "The job runs on as it was launched",
}


class Location(Record):
    """Where some ranks are."""

    ranks: tuple[int, ...]
    file: str
    line: int


class Finding(Record):
    code: str
    evidence: str
    fix: str
    hosts: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()  # the culprits
    file: str | None = None
    line: int | None = None
    details: tuple[str, ...] = ()  # whole lines
    sites: tuple[Location, ...] = ()  # each group of ranks whose line the text shows
    attempt: int = 0
    at: str | None = None  # ISO 8601

    @property
    def severity(self) -> str:
        return "error" if self.code in _ERRORS else "warning"

    @property
    def message(self) -> str:
        where = ""
        if self.hosts and self.code not in _NAME_THEIR_HOSTS:
            where = f"{clip(hostlist.fold(self.hosts), 200)}: "
        return f"{where}{self.evidence}. {CONSEQUENCES.get(self.code, '')}".rstrip(". ") + "."

    def _parts(self) -> tuple[str, ...]:
        return f"{self.severity} [{self.code}]: {self.message}", *self.details, f"Fix: {self.fix}."

    def lines(self) -> list[str]:
        return list(map(masked, self._parts()))

    def text(self) -> str:
        """One line for `say`, which masks it."""
        return " ".join(self._parts())

    def as_json(self) -> dict[str, object]:
        return {
            "code": self.code,
            "severity": self.severity,
            "message": masked(" ".join([self.message, *self.details])),
            "details": list(map(masked, self.details)),
            "fix": masked(self.fix),
            "hosts": self.hosts,
            "ranks": self.ranks,
            "file": self.file,
            "line": self.line,
            "sites": [site._asdict() for site in self.sites],
            "attempt": self.attempt,
            "at": self.at,
        }


def fold(findings: Iterable[Finding]) -> list[Finding]:
    """Merge findings that differ only in their hosts, and put the gravest first."""
    hosts: dict[Finding, list[str]] = {}
    for finding in findings:
        hosts.setdefault(finding._replace(hosts=()), []).extend(finding.hosts)
    order = list(CONSEQUENCES)
    folded = (finding._replace(hosts=tuple(dict.fromkeys(on))) for finding, on in hosts.items())
    return sorted(folded, key=lambda finding: order.index(finding.code))


def exit_status(findings: Iterable[Finding]) -> int:
    return max((3 if finding.severity == "error" else 1 for finding in findings), default=0)

"""What each member of a `check` tells rank 0, and the one report that this makes. Pure."""

from __future__ import annotations

from collections import Counter

from ...base import hostlist
from ...base.hints import Any, Record, Sequence
from ...base.text import clip
from ...findings import catalogue
from ...findings.catalogue import Finding

LAUNCHED, PLACED = "as launched", "with rankbind run"


class Outcome(Record):
    """The result of one test, such as the all-reduce."""

    text: str
    finding: Finding | None = None


class RankRow(Record):
    local_rank: int
    launched_cpus: str
    cpus: str
    numa: str
    devices: tuple[str | None, ...]  # PCI addresses


class NodeNote(Record):
    as_launched: list[Finding]
    as_placed: list[Finding]
    action: str | None = None
    rows: tuple[RankRow, ...] = ()
    shape: tuple[str, ...] = ()  # what the nodes of a job should have alike


class Note(Record):
    host: str
    findings: list[Finding]  # those that hold both with and without `rankbind run`
    devices: list[str]  # whether the runtime has confirmed them
    collective: str | None
    node: NodeNote | None  # from each node's first member


class Report(Record):
    findings: list[tuple[Finding, list[str]]]  # each with LAUNCHED, PLACED or both
    job: dict[str, Any] | None = None
    nodes: tuple[dict[str, Any], ...] = ()  # identical nodes share one entry
    collective: str | None = None
    devices: tuple[str, ...] = ()  # whether the runtime has confirmed them

    @property
    def status(self) -> int:
        return catalogue.exit_status(finding for finding, _ in self.findings)


def merge(job: dict[str, Any], notes: Sequence[Note]) -> Report:
    nodes = [(note.host, note.node) for note in notes if note.node]
    always = [*(finding for note in notes for finding in note.findings), *_odd_nodes(nodes)]
    found = {LAUNCHED: list(always), PLACED: list(always)}
    alike: dict[tuple[str | None, tuple[RankRow, ...]], list[str]] = {}
    for host, node in nodes:
        found[LAUNCHED] += [finding._replace(hosts=(host,)) for finding in node.as_launched]
        found[PLACED] += [finding._replace(hosts=(host,)) for finding in node.as_placed]
        alike.setdefault((node.action, node.rows), []).append(host)
    when_found: dict[Finding, list[str]] = {}
    for when, findings in found.items():
        for finding in catalogue.fold(findings):
            when_found.setdefault(finding, []).append(when)
    folded = tuple(
        {"hosts": hostlist.fold(hosts), "action": action, "ranks": [row._asdict() for row in rows]}
        for (action, rows), hosts in alike.items()
    )
    outcomes = {note.collective for note in notes}
    collective = outcomes.pop() if len(outcomes) == 1 else "failed"
    return Report(list(when_found.items()), job, folded, collective, _devices(notes))


def _devices(notes: Sequence[Note]) -> tuple[str, ...]:
    """What the runtimes say, each text with its hosts unless it comes from all of them."""
    hosts_by_text: dict[str, dict[str, None]] = {}
    for note in notes:
        for text in note.devices:
            hosts_by_text.setdefault(text, {})[note.host] = None
    every_host = {note.host for note in notes}
    return tuple(
        text if set(hosts) == every_host else f"{clip(hostlist.fold(hosts), 200)}: {text}"
        for text, hosts in hosts_by_text.items()
    )


def _odd_nodes(nodes: Sequence[tuple[str, NodeNote]]) -> list[Finding]:
    shapes = [(host, node.shape) for host, node in nodes if node.shape]
    if not shapes:
        return []
    ((usual, _),) = Counter(shape for _, shape in shapes).most_common(1)
    findings = []
    for host, shape in shapes:
        if differences := [pair for pair in zip(shape, usual, strict=True) if pair[0] != pair[1]]:
            own, others = (", ".join(side) for side in zip(*differences, strict=True))
            evidence = f"has {own}, where most nodes have {others}"
            fix = "leave it out of the job (srun --exclude), and tell the site"
            findings.append(Finding("odd-node", evidence, fix, (host,)))
    return findings

"""The line that a job prints at its start, and which process prints which warning."""

from __future__ import annotations

from ..base.hints import Iterable
from ..base.options import Options
from ..base.text import count, say, say_unmasked
from ..findings.catalogue import Finding
from ..placement.model import Plan
from . import planning
from .model import AGENT, ALONE, Applied, Observation, Spec
from .steps import Prepared


def announce(prepared: Prepared, spec: Spec, applied: Applied) -> None:
    seen, decision, options = prepared.seen, prepared.decision, prepared.options
    me = applied.placed.me
    if _number(prepared, spec) == 0:
        say_unmasked(job_line(seen, decision.plan, applied, options))
    for trouble in applied.troubles:
        say_unmasked(trouble.text())  # only our words, CPU numbers and the kernel's error
    findings = [] if me.local_rank else list(decision.troubles)
    speaks_for = prepared.layout.speaks_for if prepared.layout else seen.host
    if not me.local_rank and speaks_for and applied.is_bound:
        from . import warnings

        about_node = warnings.about_node(seen, decision, options)
        findings += [finding._replace(hosts=(speaks_for,)) for finding in about_node]
    # A program that calls init() gets its device from the result, so it needs no such warning.
    if seen.command.words and me.device_index not in (None, me.local_rank):
        from . import warnings

        findings += warnings.about_local_rank(seen, decision, spec, options)
    for finding in (*findings, *job_findings(prepared, spec)):
        say(finding.text())


def _number(prepared: Prepared, spec: Spec) -> int:
    """This process's number in the job. Callers only ask whether it is 0."""
    job, me = prepared.seen.job, spec.placed.me
    if prepared.seen.mode == AGENT:
        return (me.node_rank if prepared.layout or job.rank is None else job.rank) or 0
    if me.rank is not None:
        return me.rank
    return (job.rank or me.node_rank or 0) + (me.local_rank or 0)


def job_findings(prepared: Prepared, spec: Spec) -> list[Finding]:
    """The warnings about the whole job that this process must print."""
    seen, number = prepared.seen, _number(prepared, spec)
    is_first = spec.placed.me.local_rank == prepared.decision.specs[0].placed.me.local_rank
    findings = list(seen.own_doubts) if is_first else []
    # A left-over RANK=0 looks right to rank 0. In that case rank 1 prints the warning.
    is_masked = (
        seen.environ.get("RANK") == "0" and not seen.under_agent and seen.job.rank is not None
    )
    if is_masked and seen.job.world_size != 1:
        findings += seen.doubts if seen.job.rank == 1 and is_first else ()
    elif number == 0:
        findings += seen.doubts
    if number == 0:
        from . import warnings

        findings += warnings.about_job(seen, spec, prepared.options)
    return findings


def _span(numbers: Iterable[int], noun: str) -> str:
    ordered = sorted(numbers)
    low, high = ordered[0], ordered[-1]
    return count(low, noun) if low == high else f"{low}-{high} {noun}s"


def job_line(seen: Observation, plan: Plan | None, applied: Applied, options: Options) -> str:
    placed = applied.placed
    memory = f"; memory {applied.memory_policy.partition(':')[0]}" if applied.memory_policy else ""
    if seen.mode == ALONE:
        threads = planning.thread_count(seen, plan, plan.rows[0], options) if plan else None
        limit = f"; {count(threads, 'thread')}" if threads else ""
        if seen.may_spawn:
            return (
                "no launcher, and several devices are visible, so RANK is not set and nothing is "
                f"bound (--per-node gpu starts and binds one rank per device){limit}{memory}"
            )
        hint = "--per-node N starts and binds ranks"
        return f"1 rank on 1 node, no launcher; nothing bound ({hint}){limit}{memory}"
    me = placed.me
    line = count(me.world_size, "rank") if me.world_size else f"{me.local_world_size} local ranks"
    if seen.mode == AGENT:
        line = "one agent each"
    if me.num_nodes:
        line += f" on {count(me.num_nodes, 'node')}"
    line += f" ({me.launcher})" if placed.consecutive else f" ({me.launcher}, cyclic order)"
    if plan is None:
        return f"{line}; binding skipped, as this system's CPUs cannot be read or set"
    if not applied.is_bound:
        return f"{line}; binding failed, so this rank has {count(len(me.cpus), 'CPU')}{memory}"
    line += f"; {_shares(seen, plan, options)}; {plan.action}{memory}"
    if me.local_world_size == 1 and len(me.device_indexes) > 1 and not options.devices_per_rank:
        return f"{line}; for one rank per device add --per-node gpu"
    if not (placed.vendor or plan.unlocated or seen.mode == AGENT):
        return f"{line}; no known device is visible (to train on CPUs, add --device cpu)"
    return line


def _shares(seen: Observation, plan: Plan, options: Options) -> str:
    from ..findings.rules import stated_threads

    stated = stated_threads(seen.environ)
    threads = [planning.thread_count(seen, plan, row, options) or stated for row in plan.rows]
    parts = [_span((row.cores for row in plan.rows), "core")]
    parts.append(_span(filter(None, threads), "thread") if all(threads) else "threads untouched")
    if devices := [len(row.devices) for row in plan.rows if row.devices]:
        parts.append(_span(devices, f"{seen.view.vendor} device"))
    return f"{', '.join(parts)} per {'node' if seen.mode == AGENT else 'rank'}"

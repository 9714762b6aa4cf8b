"""The warnings that can be given before the command starts. Pure."""

from __future__ import annotations

from ..base.options import Options
from ..findings import rules
from ..findings.catalogue import Finding
from ..findings.observations import Node, Observed
from ..machine import vendors
from ..placement.model import Plan, homes
from . import planning
from .model import AGENT, ALONE, NODE, Decision, Observation, Spec


def about_job(seen: Observation, spec: Spec, options: Options) -> list[Finding]:
    """Warnings about the whole job, which rank 0 prints."""
    findings = rules.unknown_variables(seen.environ)
    more = []
    if seen.job.role == ALONE and not options.standalone:
        more.append(rules.forgot_srun(seen.environ, is_no_task=not options.launcher))
    if not spec.placed.consecutive:
        words = [*seen.arguments, *seen.modules]
        more.append(rules.cyclic_order(seen.mask_launcher, seen.environ, words))
    return [*findings, *filter(None, more)]


def about_node(seen: Observation, decision: Decision, options: Options) -> list[Finding]:
    """Warnings about this node's ranks as `run` places them."""
    node, plan = as_planned(seen, decision, options), decision.plan
    if node is None or plan is None or options.bind == "off":
        return []
    findings = rules.examine(node)
    if len(node.machine.numa) > 1 and _locality_matters(plan):
        evidence = seen.view.doubt or "the firmware does not say which NUMA node the devices are on"
        fix = "give --device-numa, or bind with the launcher's own flags, which rankbind keeps"
        findings.append(Finding("unknown-locality", evidence, fix))
    return findings


def _locality_matters(plan: Plan) -> bool:
    if plan.deliberate or len(plan.rows) == 1:
        return False
    return any(row.devices and not homes(row.devices) for row in plan.rows)


def about_local_rank(
    seen: Observation, decision: Decision, spec: Spec, options: Options
) -> list[Finding]:
    """Warn if a rank's device is not its LOCAL_RANK. Only the first such rank of node 0 does."""
    me, plan, vendor = spec.placed.me, decision.plan, vendors.find(seen.view.vendor)
    if not (plan and vendor and vendor.torch_takes_index) or spec.placed.virtual_local_rank:
        return []
    if me.role != "rank" or me.node_rank or me.device_index in (None, me.local_rank):
        return []
    first = 1  # where we know only our own row, each rank has a device of its own
    if len(plan.rows) > 1 and not options.isolate_device:
        wrong = (
            row for row in plan.rows if row.devices and row.devices[0].number != row.local_rank
        )
        first = next(wrong).local_rank
    if me.local_rank != first:
        return []
    evidence = f"local rank {me.local_rank} has the device index {me.device_index}"
    fix = (
        "add `--virtual-local-rank` to rankbind run, or select the device by RANKBIND_DEVICE_INDEX"
    )
    return [Finding("local-rank-is-not-device", evidence, fix)]


def as_planned(seen: Observation, decision: Decision, options: Options) -> Node | None:
    plan = decision.plan
    if not plan or not seen.machine or not seen.seat or seen.mode == ALONE:
        return None
    variables = dict(seen.environ)
    threads = [planning.thread_count(seen, plan, row, options) for row in plan.rows]
    if threads[0] is not None:
        variables["OMP_NUM_THREADS"] = str(min(count or 1 for count in threads))
    ranks = tuple(Observed(row.local_rank, row.cpus, row.known_devices) for row in plan.rows)
    stands_for_node = seen.mode in (NODE, AGENT)
    chose_cpus = seen.by_hand or seen.seat.task_cpus is not None
    whole_node = stands_for_node or len(ranks) == (seen.job.local_world_size or len(ranks))
    visible = (entry.device for seat in decision.seats for entry in seat.devices if entry.device)
    return Node(
        seen.machine,
        ranks,
        variables,
        seen.mask_launcher,
        tasks=1 if stands_for_node else seen.tasks or len(ranks),
        visible_devices=tuple(dict.fromkeys(visible)),
        has_prefix=True,
        deliberate=plan.deliberate or chose_cpus or not whole_node or bool(options.reserve),
        unused_cpus=plan.cpus.difference(*(row.cpus for row in plan.rows)),
        granted_cpus=seen.seat.granted_cpus,
    )

"""A plan as a launcher's own flags, for jobs that are to run without rankbind."""

from __future__ import annotations

from ..base.cpulist import format_list, format_mask
from ..machine.model import Core, Machine
from ..placement.model import Plan, Row
from ..placement.planner import memory_numa


def render(name: str, machine: Machine, plan: Plan, memory: str | None) -> str:
    """`name` is an engine's, or else numactl."""
    ranks, cpus = len(plan.rows), [row.cpus for row in plan.rows]
    masks = ",".join(map(format_mask, cpus))
    match name:
        case "slurm":
            return f"--ntasks-per-node={ranks} --cpu-bind=mask_cpu:{masks}"
        case "openmpi":
            return _rankfile(machine, plan)
        case "intel-mpi":
            return f"-ppn {ranks} -genv I_MPI_PIN_DOMAIN=[{masks}]"
        case "mpich":
            lists = ",".join("+".join(map(str, sorted(own))) for own in cpus)
            return f"-ppn {ranks} -bind-to user:{lists}"
        case "pals":
            return f"--ppn {ranks} --cpu-bind=list:{':'.join(map(format_list, cpus))}"
    return "\n".join(_numactl(machine, row, memory) for row in plan.rows)


def _numactl(machine: Machine, row: Row, memory: str | None) -> str:
    command = f"numactl --physcpubind={format_list(row.cpus)}"
    numa = memory_numa(machine, row)
    if not memory or not numa:
        return command
    preferred = "preferred-many" if len(numa) > 1 else "preferred"
    flag = {"bind": "membind", "interleave": "interleave", "preferred": preferred}[memory]
    return f"{command} --{flag}={format_list(numa)}"


def _rankfile(machine: Machine, plan: Plan) -> str:
    """Open MPI has no flag for a mask per rank. Its rank file counts cores in hwloc's order."""
    cores = _in_hwloc_order(
        [core for core in machine.cores if machine.allowed_cpus.intersection(core.cpus)]
    )
    slot_of = {cpu: slot for slot, core in enumerate(cores) for cpu in core.cpus}
    lines = [
        f"# Save as FILE, then: mpirun -n {len(plan.rows)} --rankfile FILE ...",
        "# Open MPI 5 spells it --map-by rankfile:file=FILE. For more nodes, repeat with",
        "# the next ranks, and replace localhost by host names (in an allocation: +n0, +n1).",
    ]
    for row in plan.rows:
        slots = format_list({slot_of[cpu] for cpu in row.cpus})
        lines.append(f"rank {row.local_rank}=localhost slot={slots}")
    return "\n".join(lines)


def _in_hwloc_order(cores: list[Core]) -> list[Core]:
    """Depth first, with every level's children sorted by their lowest CPU."""

    def domains(core: Core) -> list[object]:
        return [("socket", core.socket), ("numa", core.numa), ("l3", core.socket, core.l3)]

    members: dict[object, list[int]] = {}
    for core in cores:
        for domain in domains(core):
            members.setdefault(domain, []).append(core.cpus[0])

    def path(core: Core) -> list[int]:
        widest_first = sorted((members[domain] for domain in domains(core)), key=len, reverse=True)
        return [*(cpus[0] for cpus in widest_first), core.cpus[0]]

    return sorted(cores, key=path)

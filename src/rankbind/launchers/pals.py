"""HPE Cray's PALS mpiexec. With PALS_PMI=pmix no variable holds the world size."""

from __future__ import annotations

from ..base import hostlist
from ..base.text import whole_number
from .claim import Claim, NotThisLauncher

# The file PALS_APINFO describes a launch. Its versions 1 to 5 share the parts that are read here.
_MAX_BYTES = 1 << 28
# The version and the file's size; then an entry's size, an offset and a count for each table.
_HEADER = "iN" + "NNi" * 4
_RANK = "iii"  # local rank, command, node
_NODE = "i64s"  # id, host name


def read(claim: Claim) -> None:
    environ = claim.environ
    step = f"{environ.get('SLURM_JOB_ID')}.{environ.get('SLURM_STEP_ID')}"
    if environ.get("PALS_APID") == step or environ.get("FLUX_TASK_RANK") == environ["PALS_RANKID"]:
        raise NotThisLauncher  # srun's and Flux's Cray plugins set these variables too
    claim.require(rank="PALS_RANKID")
    claim.take(world_size="PMI_SIZE", local_rank="PALS_LOCAL_RANKID PMI_LOCAL_RANK")
    claim.take(local_world_size="PALS_LOCAL_SIZE PMI_LOCAL_SIZE", node_rank="PALS_NODEID")
    if claim.node_rank is not None:
        claim.node_key = f"node {claim.node_rank}"
    if "PALS_APINFO" in environ:
        _read_layout(claim)
    if claim.world_size is None and not claim.channel:
        claim.need("PMI_SIZE")
    depth = whole_number(environ.get("PALS_DEPTH", "")) or 1
    claim.task_cpus = depth if depth > 1 else None  # 1 is also its default
    claim.take(job_id="PALS_APID", secret="PMI_SHARED_SECRET")


def _read_layout(claim: Claim) -> None:
    """Only this file knows the hosts of a launch on part of the allocation."""
    places = _hosts_by_rank(claim.environ["PALS_APINFO"])
    rank = claim.rank or 0
    if rank >= len(places) or claim.world_size not in (None, len(places)):
        return  # unreadable, or another launch's
    hosts = list(dict.fromkeys(places))
    claim.fill("world_size", len(places), "PALS_APINFO")
    claim.fill("local_world_size", places.count(places[rank]), "PALS_APINFO")
    claim.put("node_rank", hosts.index(places[rank]), "PALS_APINFO")
    claim.put_hosts(hosts, "PALS_APINFO")
    claim.own_name = places[rank]


def _hosts_by_rank(path: str) -> list[str]:
    """Empty if the file is missing, as in a container, or is not understood."""
    from struct import Struct, error

    header, rank, node = Struct(_HEADER), Struct(_RANK), Struct(_NODE)
    try:
        with open(path, "rb") as file:
            _, size, *tables = header.unpack(file.read(header.size))
            file.seek(0)
            data = file.read(min(size, _MAX_BYTES))
        rank_size, ranks_at, ranks, node_size, nodes_at, nodes = tables[6:]
        if rank_size < rank.size or node_size < node.size:
            return []
        names = {}
        for number in range(nodes):
            _, name = node.unpack_from(data, nodes_at + number * node_size)
            names[number] = name.partition(b"\0")[0].decode("ascii")
        if not all(map(hostlist.is_host_name, names.values())):
            return []
        entries = (rank.unpack_from(data, ranks_at + number * rank_size) for number in range(ranks))
        return [names[number] for _, _, number in entries]
    except (OSError, ValueError, KeyError, OverflowError, error):
        return []

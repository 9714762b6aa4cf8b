"""Readers for the nodes of cloud platforms whose variables need more than a row."""

from __future__ import annotations

from ..base import files
from ..base.hints import Any
from ..base.hostlist import is_loopback, without_port
from .claim import Claim, NotThisLauncher

_SAGEMAKER_CONFIG = "/opt/ml/input/config/resourceconfig.json"
_VERTEX_POOLS = ("workerpool0", "chief", "master", "workerpool1", "worker")


def _json(text: str) -> Any:
    """None if the text is no JSON."""
    import json

    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def aws_batch(claim: Claim) -> None:
    """AWS Batch multi-node parallel jobs. The main node need not have index 0."""
    environ = claim.environ
    claim.require(node_rank="AWS_BATCH_JOB_NODE_INDEX", num_nodes="AWS_BATCH_JOB_NUM_NODES")
    claim.check()
    index, nodes = claim.node_rank or 0, claim.num_nodes or 1
    main = claim.number("AWS_BATCH_JOB_MAIN_NODE_INDEX", high=nodes - 1)
    claim.node_rank = (index - main) % nodes
    # The main node is not told its own address; it learns it from those who call.
    claim.learns_address = index == main
    if index != main:
        claim.require(master_addr="AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS")
    job = environ.get("AWS_BATCH_JOB_ID", "").partition("#")[0]  # the rest differs by node
    claim.job_id = f"{job}.{environ.get('AWS_BATCH_JOB_ATTEMPT', '')}"


def sagemaker(claim: Claim) -> None:
    """SageMaker training jobs, with or without its toolkit in the image."""
    environ = claim.environ
    if "SM_HOSTS" in environ:
        source, current = "SM_HOSTS", claim.need("SM_CURRENT_HOST")
        hosts = _json(environ[source])
    elif isinstance(config := _json(files.read(_SAGEMAKER_CONFIG) or ""), dict):
        source, current = _SAGEMAKER_CONFIG, str(config.get("current_host"))
        hosts = config.get("hosts")
    else:
        raise NotThisLauncher
    if not isinstance(hosts, list) or not all(isinstance(host, str) for host in hosts):
        raise claim.malformed(source, "is not a JSON list of hosts")
    if current not in hosts:
        raise claim.malformed(source, f"does not list SM_CURRENT_HOST={current}")
    hosts = _training_hosts(claim) or hosts
    if current not in hosts:
        claim.role = "alone"
        return
    # Text order, as given: algo-10 comes before algo-2.
    main = environ.get("SM_MASTER_ADDR", "")
    hosts.sort(key=lambda host: host != main)
    claim.put_hosts(hosts, source)
    claim.put("node_rank", hosts.index(current), source)
    claim.take(job_id="TRAINING_JOB_NAME")


def _training_hosts(claim: Claim) -> list[str]:
    """In a cluster of several instance groups, those that the distribution names."""
    environ = claim.environ
    whole = _json(environ.get("SM_TRAINING_ENV", ""))
    hosts = whole.get("distribution_hosts") if isinstance(whole, dict) else None
    if isinstance(hosts, list) and hosts:
        return [str(host) for host in hosts]
    names = _json(environ.get("SM_DISTRIBUTION_INSTANCE_GROUPS", ""))
    groups = _json(environ.get("SM_INSTANCE_GROUPS_DICT", ""))
    if not isinstance(names, list) or not isinstance(groups, dict):
        return []
    try:
        return [str(host) for name in groups if name in names for host in groups[name]["hosts"]]
    except (LookupError, TypeError):
        raise claim.malformed(
            "SM_INSTANCE_GROUPS_DICT", "does not list each group's hosts"
        ) from None


def vertex(claim: Claim) -> None:
    """Vertex AI custom jobs. Pool 0 is the primary, pool 1 the workers; the rest do not train."""
    try:
        spec = _json(claim.environ["CLUSTER_SPEC"])
        cluster, pool, index = spec["cluster"], spec["task"]["type"], spec["task"]["index"]
        if pool not in _VERTEX_POOLS:
            claim.role = "alone"
            return
        members = [(name, i) for name in _VERTEX_POOLS for i in range(len(cluster.get(name, ())))]
        hosts = [without_port(cluster[name][i]) for name, i in members]
        node_rank = members.index((pool, index))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise claim.malformed("CLUSTER_SPEC", "does not describe a cluster and this task") from None
    claim.put_hosts(hosts, "CLUSTER_SPEC")
    claim.put("node_rank", node_rank, "CLUSTER_SPEC")
    claim.take(job_id="CLOUD_ML_JOB_ID")


def dstack(claim: Claim) -> None:
    claim.require(node_rank="DSTACK_NODE_RANK", num_nodes="DSTACK_NODES_NUM")
    if len(claim.environ.get("DSTACK_NODES_IPS", "").split()) == claim.num_nodes:
        claim.take(hosts="DSTACK_NODES_IPS")
    claim.take(master_addr="DSTACK_MASTER_NODE_IP", job_id="DSTACK_RUN_ID DSTACK_RUN_NAME")


def volcengine(claim: Claim) -> None:
    """Each role numbers its nodes from 0, and only the workers train."""
    if claim.environ.get("MLP_ROLE", "worker").lower() != "worker":
        claim.role = "alone"
        return
    claim.require(node_rank="MLP_ROLE_INDEX", num_nodes="MLP_WORKER_NUM")
    claim.take(master_addr="MLP_WORKER_0_HOST", master_port="MLP_WORKER_0_PORT")
    claim.take(job_id="MLP_TASK_ID")


def metaflow(claim: Claim) -> None:
    """Tasks of a Metaflow step with @parallel."""
    claim.require(num_nodes="MF_PARALLEL_NUM_NODES", node_rank="MF_PARALLEL_NODE_INDEX")
    claim.take(master_addr="MF_PARALLEL_MAIN_IP")
    if is_loopback(claim.master_addr or "") and not claim.as_node:  # a local run: one machine
        claim.role = "rank"
        claim.require(rank="MF_PARALLEL_NODE_INDEX", world_size="MF_PARALLEL_NUM_NODES")
        claim.forget("node_rank")
        claim.put("num_nodes", 1, "MF_PARALLEL_MAIN_IP")

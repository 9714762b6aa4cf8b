"""Readers for the pods of jobs on Kubernetes. Each pod is a node."""

from __future__ import annotations

from ..base import files, values
from ..base.errors import RankbindError
from ..base.hostlist import without_port
from ..base.options import MAX_RANKS, MAX_RANKS_PER_NODE
from ..base.text import shown, whole_number
from .claim import Claim, NotThisLauncher

_MACHINE_WORDS = ("node", "host", "gpu", "server", "vm", "compute", "machine")
_FIRST_TASKS = ("VC_MASTER_HOSTS", "VC_CHIEF_HOSTS")
_NOT_TRAINING = {"PS", "PSERVER", "SERVER", "SCHEDULER", "EVALUATOR", "TENSORBOARD"}


def kubeflow(claim: Claim) -> None:
    """Kubeflow's PyTorchJob (v1) and TrainJob (v2). In v1, RANK counts pods."""
    environ = claim.environ
    claim.take(node_rank="PET_NODE_RANK RANK JOB_COMPLETION_INDEX")
    claim.take(master_addr="PET_MASTER_ADDR", master_port="PET_MASTER_PORT")
    elastic = claim.node_rank is None or ":" in environ["PET_NNODES"]
    if elastic and environ.get("PET_RDZV_ENDPOINT"):
        if claim.is_agent:  # it finds its own peers
            claim.role = "alone"
            claim.forget("node_rank")
            return
        _read_rendezvous(claim)
    count = environ.get("PET_NPROC_PER_NODE", "cpu")
    if count in ("auto", "gpu", "xpu"):
        claim.per_node = "auto"
    elif count != "cpu":
        claim.per_node = claim.number("PET_NPROC_PER_NODE", 1, MAX_RANKS_PER_NODE)
    _count_nodes(claim)


def _read_rendezvous(claim: Claim) -> None:
    """An elastic job's pods have no numbers, unless it has a master pod."""
    claim.take(job_id="PET_RDZV_ID")
    claim.self_numbered = claim.node_rank is None
    try:
        host, port = values.endpoint(claim.environ["PET_RDZV_ENDPOINT"])
    except RankbindError:
        raise claim.malformed("PET_RDZV_ENDPOINT", "is not HOST or HOST:PORT") from None
    backend = claim.environ.get("PET_RDZV_BACKEND", "c10d")
    if claim.self_numbered and backend not in ("c10d", "static"):  # the endpoint is no pod
        raise RankbindError(
            f"{shown('PET_RDZV_BACKEND', backend)} is a rendezvous that only torchrun can join",
            "start torchrun, or use the c10d backend",
        )
    if claim.self_numbered:
        claim.fill("master_addr", host, "PET_RDZV_ENDPOINT")
        claim.fill("master_port", port or None, "PET_RDZV_ENDPOINT")


def _count_nodes(claim: Claim) -> None:
    text = claim.environ["PET_NNODES"]
    low, colon, high = text.partition(":")
    if not colon:
        claim.require(num_nodes="PET_NNODES")
        return
    count = whole_number(low)
    if not count or count != whole_number(high) or count > MAX_RANKS:
        raise RankbindError(
            f"{shown('PET_NNODES', text)} is elastic, which only torchrun can start",
            "start torchrun, or fix the size with equal minReplicas and maxReplicas or --nnodes",
        )
    claim.put("num_nodes", count, "PET_NNODES")


def kubeflow_jax(claim: Claim) -> None:
    """Kubeflow's JAX runtime: a TrainJob (v2), or a JAXJob (v1), whose names lack the prefix."""
    prefix = "JAX_" if "JAX_PROCESS_ID" in claim.environ else ""
    if prefix + "PROCESS_ID" not in claim.environ:
        raise NotThisLauncher
    claim.require(node_rank=prefix + "PROCESS_ID", num_nodes=prefix + "NUM_PROCESSES")
    claim.take(master_addr=prefix + "COORDINATOR_ADDRESS")  # its port is left to JAX


def indexed_job(claim: Claim) -> None:
    """Kubernetes' Indexed Job, and a JobSet of one. Neither exports a pod count."""
    claim.require(node_rank="JOB_COMPLETION_INDEX")
    claim.take(num_nodes="NNODES")
    if first := first_pod(claim.hostname, claim.node_rank or 0, files.read("/etc/hosts") or ""):
        claim.put("master_addr", first, "the pod's name")


def first_pod(hostname: str, index: int, hosts_file: str) -> str:
    """Pods are named <job>-<index>. But on the host's network, a pod has the host's name."""
    pod, _, domain = hostname.partition(".")
    job, _, number = pod.rpartition("-")
    heading = hosts_file.partition("\n")[0]  # the kubelet says there which network it is
    if number != str(index) or "(host network)" in heading:
        return ""
    if "Kubernetes-managed" not in heading and job.rpartition("-")[2] in _MACHINE_WORDS:
        return ""
    # A pod with a subdomain finds its full name in that file.
    full_names = [name for name in hosts_file.split() if name.startswith(pod + ".")]
    if not domain and full_names:
        domain = full_names[0].partition(".")[2]
    return f"{job}-0.{domain}" if domain else f"{job}-0"


def volcano(claim: Claim) -> None:
    """The RANK and WORLD_SIZE of Volcano's pytorch plugin count pods."""
    environ = claim.environ
    if "RANK" in environ:
        claim.require(node_rank="RANK", num_nodes="WORLD_SIZE")
        return
    # With the svc plugin alone: VC_TASK_INDEX restarts in each task, so go by the pod's name.
    tasks = [name for name in environ if name.startswith("VC_") and name.endswith("_HOSTS")]
    tasks.sort(key=lambda name: (name not in _FIRST_TASKS, name))
    training = [task for task in tasks if _NOT_TRAINING.isdisjoint(task.split("_"))] or tasks
    hosts = [host for task in training for host in environ[task].split(",") if host]
    if not hosts:
        raise NotThisLauncher
    pod = environ.get("POD_NAME") or claim.hostname.partition(".")[0]
    pods = [host.partition(".")[0] for host in hosts]
    all_pods = [host.partition(".")[0] for task in tasks for host in environ[task].split(",")]
    if pod and pod in all_pods and pod not in pods:
        claim.role = "alone"
        return
    claim.put_hosts(hosts, training[0])
    if pod in pods:
        claim.put("node_rank", pods.index(pod), training[0])
    elif len(training) == 1:  # on the host's network, a pod has the host's name
        claim.take(node_rank="VC_TASK_INDEX VK_TASK_INDEX")
    claim.self_numbered = claim.node_rank is None


def pai(claim: Claim) -> None:
    """Alibaba PAI's PyTorch jobs. RANK and WORLD_SIZE count pods, beside NPROC_PER_NODE."""
    environ = claim.environ
    # Scripts export NPROC_PER_NODE too. These would show that RANK and WORLD_SIZE count ranks.
    other_rank = environ.get("NODE_RANK", environ["RANK"]) != environ["RANK"]
    other_size = environ.get("NNODES", environ["WORLD_SIZE"]) != environ["WORLD_SIZE"]
    if other_rank or other_size:
        raise NotThisLauncher
    claim.require(node_rank="RANK", num_nodes="WORLD_SIZE")
    if environ["NPROC_PER_NODE"] in ("auto", "gpu"):
        claim.per_node = "auto"
    else:
        claim.take(per_node="NPROC_PER_NODE")


def tpu(claim: Claim) -> None:
    """Hosts of TPU slices on GKE. A plain TPU VM says who it is only through cloud metadata."""
    environ = claim.environ
    has_addresses = "TPU_PROCESS_ADDRESSES" in environ
    source = "TPU_PROCESS_ADDRESSES" if has_addresses else "TPU_WORKER_HOSTNAMES"
    hosts = [without_port(host) for host in environ.get(source, "").split(",") if host]
    slices = claim.number("MEGASCALE_NUM_SLICES", 1) if environ.get("MEGASCALE_NUM_SLICES") else 1
    if len(hosts) <= 1 and slices == 1 and environ["TPU_WORKER_ID"] in ("", "0"):
        raise NotThisLauncher
    claim.require(node_rank="TPU_WORKER_ID")
    claim.need(source)
    claim.put_hosts(hosts, source)
    claim.check()
    if slices > 1:  # each numbers its hosts from 0
        before = claim.number("MEGASCALE_SLICE_ID", high=slices - 1) * len(hosts)
        claim.put("node_rank", before + (claim.node_rank or 0), "MEGASCALE_SLICE_ID")
        claim.put("num_nodes", slices * len(hosts), "MEGASCALE_NUM_SLICES")
        claim.hosts = ()
        claim.forget("master_addr")
        claim.take(master_addr="MEGASCALE_COORDINATOR_ADDRESS")

"""Volcano. Its pytorch plugin's RANK and WORLD_SIZE count pods."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    environ = claim.environ
    if "RANK" in environ:
        claim.require("node_rank", "RANK")
        claim.require("num_nodes", "WORLD_SIZE")
        return True
    # With the svc plugin alone: VC_TASK_INDEX restarts in each task, so go by the pod's name.
    tasks = [name for name in environ if name.startswith("VC_") and name.endswith("_HOSTS")]
    tasks.sort(key=lambda name: (name != "VC_MASTER_HOSTS", name))
    hosts = [host for name in tasks for host in environ[name].split(",") if host]
    if not hosts:
        return False
    pods = [host.partition(".")[0] for host in hosts]
    pod = claim.hostname.partition(".")[0]
    if pod not in pods:
        raise claim.malformed(tasks[0], f"and its kin do not list this pod, {pod}")
    claim.put_hosts(hosts, tasks[0])
    claim.put("node_rank", pods.index(pod), tasks[0])
    return True

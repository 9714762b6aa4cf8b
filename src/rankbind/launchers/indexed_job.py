"""Kubernetes' Indexed Job, and a JobSet of one. Neither exports a pod count."""

from __future__ import annotations

from ..base import files
from .claim import Claim


def read(claim: Claim) -> bool:
    claim.require("node_rank", "JOB_COMPLETION_INDEX")
    claim.take("num_nodes", "NNODES")
    pod, _, domain = claim.hostname.partition(".")
    job, _, index = pod.rpartition("-")
    if index == str(claim.node_rank):  # pods are named <job>-<index>
        domain = domain or _own_domain(pod)
        claim.put("master_addr", f"{job}-0.{domain}" if domain else f"{job}-0", "the pod's name")
    return True


def _own_domain(pod: str) -> str:
    """A pod with a subdomain finds its full name in the hosts file that the kubelet wrote."""
    names = (files.read("/etc/hosts") or "").split()
    return next((name[len(pod) + 1 :] for name in names if name.startswith(pod + ".")), "")

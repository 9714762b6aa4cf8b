"""Readers for the tasks of HTCondor, pbsdsh and submitit's local executor."""

from __future__ import annotations

from ..base import files
from ..base.errors import RankbindError
from .claim import Claim, NotThisLauncher

_AD = "_CONDOR_JOB_AD"


def htcondor(claim: Claim) -> None:
    """The parallel universe. It numbers slots, and only the job's ad names their hosts."""
    claim.require(node_rank="_CONDOR_PROCNO", num_nodes="_CONDOR_NPROCS")
    claim.check()
    claim.job_id = claim.environ.get("_CONDOR_REMOTE_SPOOL_DIR", "").partition(".proc")[0]
    ad = files.table(files.read(claim.environ.get(_AD, "")), "=")
    slots = ad.get("AllRemoteHosts", "").strip('"').split(",")
    if not all(slots) or len(slots) != claim.num_nodes:
        return
    places = [slot.strip().rpartition("@")[2] for slot in slots]
    if len(set(places)) == len(places) or claim.as_node:
        claim.put_hosts(places, _AD)
        return
    slot = claim.node_rank or 0  # slots that share a host are ranks of one node
    host, hosts = places[slot], list(dict.fromkeys(places))
    claim.role = "rank"
    claim.require(rank="_CONDOR_PROCNO", world_size="_CONDOR_NPROCS")
    claim.put("local_rank", places[:slot].count(host), _AD)
    claim.put("local_world_size", places.count(host), _AD)
    claim.put("node_rank", hosts.index(host), _AD)
    claim.put("num_nodes", len(hosts), _AD)
    claim.put_hosts(hosts, _AD)
    claim.node_key = claim.own_name = host


def pbsdsh(claim: Claim) -> None:
    """Tasks that OpenPBS's pbsdsh starts. They are told their node's number, and no rank."""
    environ = claim.environ
    # The job's script has these too, but only a started task's number has eight digits.
    is_script = environ["PBS_NODENUM"] == "0" and len(environ.get("PBS_TASKNUM", "")) != 8
    if is_script or "PBS_VNODENUM" in environ:  # Torque's first task looks like its script
        raise NotThisLauncher
    claim.require(node_rank="PBS_NODENUM")
    claim.take(job_id="PBS_JOBID")
    lines = (files.read(environ.get("PBS_NODEFILE", "")) or "").split()
    if not lines:
        return
    claim.put_hosts(list(dict.fromkeys(lines)), "PBS_NODEFILE")
    if len(lines) > len(claim.hosts) and not claim.as_node:
        raise RankbindError(
            f"{claim.cite('node_rank')} comes from pbsdsh, which starts a copy for each of "
            f"PBS_NODEFILE's {len(lines)} lines, but does not number those on one host",
            "use mpiexec, or start one copy on each host and pass --per-node N",
        )


def submitit(claim: Claim) -> None:
    """Tasks of its local executor. Its Slurm executor uses srun."""
    claim.require(rank="SUBMITIT_LOCAL_GLOBALID", world_size="SUBMITIT_LOCAL_NTASKS")
    claim.take(job_id="SUBMITIT_LOCAL_JOB_ID")
    claim.put("num_nodes", 1, "the executor being local")
    if claim.world_size == 1:
        raise NotThisLauncher

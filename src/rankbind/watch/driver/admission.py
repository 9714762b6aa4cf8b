"""Under --requeue no rank starts until the leader has found that the job can be requeued."""

from __future__ import annotations

import os
import select
import socket

from ...base.errors import RankbindError
from ...base.options import Options
from ...launchers import allocations
from ...meeting.link import Link
from ..protocol.messages import HELLO, Order
from ..protocol.state import Limit
from .slurm_job import TIMEOUT, SlurmJob


def check_job(
    link: Link | None, options: Options, is_whole: bool, bad_hosts: tuple[str, ...]
) -> tuple[SlurmJob, Limit]:
    """Only the leader asks Slurm, since thousands of questions would hold up its controller."""
    allocation = allocations.find(os.environ)
    if allocation is None or allocation.scheduler != "slurm" or not allocation.job_id:
        where = f"this one is {allocation.scheduler}'s" if allocation else "SLURM_JOB_ID is not set"
        raise RankbindError(
            f"--requeue works only in a Slurm job, and {where}",
            "submit the job with sbatch, or leave --requeue out",
        )
    if not is_whole:
        raise RankbindError(
            "--requeue needs the ranks to agree, and they have held no roll call",
            "leave out --meet off",
        )
    job = SlurmJob(os.environ, bad_hosts)
    limit = job.check(options.save_before)
    for connection in link.peers.values() if link else ():
        connection.send(Order(HELLO))
    return job, limit


def is_admitted(link: Link) -> bool:
    """Wait for the leader's check. It sends HELLO, which is left unread, or it hangs up."""
    with socket.socket(fileno=os.dup(link.peers[0].fileno())) as line:
        poll = select.poll()
        poll.register(line, select.POLLIN)
        try:
            return not poll.poll(3 * TIMEOUT * 1000) or bool(line.recv(1, socket.MSG_PEEK))
        except OSError:
            return False

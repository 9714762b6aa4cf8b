"""A helper process that looks at what a command really starts, where its text cannot tell.

It ends the command if the running processes show a split job. It exits once the job has formed.
"""

from __future__ import annotations

import os
import select
import time

from ..base import procfs
from ..base.errors import RankbindError
from ..base.options import Options
from ..base.text import say, shown, whole_number
from ..frameworks import programs
from ..frameworks.agents import recognise
from ..launchers import rows
from ..process import inherited
from ..process.rank import Rank
from ..supervisor.processes import fork_helper, send, signal, signal_trees
from . import identity
from .splits import split_job, why_apart

_NODE_COUNTS = ("GROUP_WORLD_SIZE", "CROSS_SIZE")  # torchrun and DeepSpeed set these for workers
_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 5.0
_LONGEST_LIFE = 3600.0


def start(me: Rank) -> None:
    """Call it in the process that is about to become the command."""
    command = os.getpid()

    def in_grandchild() -> None:  # so that the command has no child that it did not start
        if os.fork() == 0:
            procfs.rename_self(rows.OWN_HELPER)
            _check(command, me)

    try:
        os.waitpid(fork_helper(in_grandchild, keep=[2]), 0)
    except OSError:
        pass  # the job can run without it


def _check(command: int, me: Rank) -> None:
    try:
        ends = [os.pidfd_open(command)]
    except (OSError, AttributeError):
        ends = []  # before Linux 5.3 we learn of its end after a pause
    began = time.monotonic()
    while procfs.is_running(command) and (now := time.monotonic()) < began + _LONGEST_LIFE:
        below = procfs.descendants([command], procfs.children_by_parent())
        try:
            # Only a framework that is joining the job connects to the job's port.
            if sockets := procfs.connections_to(me.master_port or 0):
                if me.world_size == 1:
                    _check_tasks(sockets)
                return
            if any(_has_joined(pid, me) for pid in (command, *below)):
                return
        except RankbindError as error:
            say(f"error: {error}")
            # salloc would report SIGKILL as success, and a handler could do so with SIGTERM.
            is_handled = procfs.catches(command, signal.SIGTERM)
            send(command, signal.SIGKILL if is_handled else signal.SIGTERM)
            # A launcher must live long enough to end its tasks on the other nodes.
            signal_trees(below, signal.SIGTERM if me.world_size == 1 else signal.SIGKILL)
            return
        # Look less and less often, and never use more than a twentieth of a CPU.
        pause = max(_SHORTEST_PAUSE, (now - began) / 50, 20 * (time.monotonic() - now))
        if select.select(ends, [], [], min(pause, _LONGEST_PAUSE))[0]:
            return


def _inherits_our_rank(environ: dict[str, str]) -> bool:
    """False for a process with a prefix of its own, which has done its own checks."""
    return environ.get(inherited.VARIABLE) == os.environ[inherited.VARIABLE]


def _check_tasks(sockets: dict[str, bool]) -> None:
    """Raise if a task of a launcher with several nodes has formed a group at our loopback address.

    The tasks on the other nodes cannot reach that group, so each trains by itself.
    """
    for pid in procfs.processes() if all(sockets.values()) else ():
        environ = procfs.environ(pid) or {}
        if not _inherits_our_rank(environ) or sockets.keys().isdisjoint(
            procfs.open_files(pid).values()
        ):
            continue
        try:
            task = identity.identify(environ, identity.this_host(), Options())
        except RankbindError:
            continue
        is_spread = (task.local_world_size or 0) in range(1, task.world_size or 0)
        if is_spread and environ.get("WORLD_SIZE") == "1":
            raise split_job(
                f"`rankbind run` comes before {task.launcher}, and one of its {task.world_size} "
                "tasks has formed a process group with the inherited WORLD_SIZE=1",
                "put `rankbind run` after the launcher instead",
            )


def _has_joined(pid: int, me: Rank) -> bool:
    """Whether this process shows that the nodes find each other. Raises if it shows a split."""
    environ = procfs.environ(pid) or {}
    nodes, copies = me.num_nodes or 1, me.local_world_size if me.role == "rank" else 1
    if not _inherits_our_rank(environ) or (nodes, copies) == (1, 1):
        return False
    started = f"{me.launcher} started {nodes} copies of the command"
    if agent := recognise.read(programs.running(pid)._replace(in_shell=True), environ):
        if (copies or 1) > 1:
            raise split_job(
                f"{agent.stated.name} was started by one of {copies} ranks on this node",
                "start the script once on each node, with --agent",
            )
        if reason := why_apart(agent, nodes, may_get_flags=False):
            raise split_job(f"{reason}, but {started}")
        return agent.stated.finds_peers  # an elastic job may have fewer nodes
    for name in _NODE_COUNTS:  # an agent may also run inside another program
        if 0 < (whole_number(environ.get(name, "")) or 0) < nodes:
            raise split_job(
                f"an agent has started its workers with {shown(name, environ[name])}, as with "
                f"--standalone, but {started}"
            )
    return "TORCHELASTIC_USE_AGENT_STORE" in environ  # only torchrun's workers have it

"""A helper process that looks at what a command really starts, where its text could not tell.

It ends the command on a fact that shows a split job, and leaves once the job has formed.
"""

from __future__ import annotations

import os
import select
import time

from ..base import files, procfs
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from ..base.text import say, shown, whole_number
from ..frameworks import programs
from ..frameworks.agents import recognise
from ..launchers import rows
from ..process import inherited
from ..supervisor.processes import catches, fork_helper, is_running, send, signal, signal_trees
from .splits import apart, split_job, wrong_order

if TYPE_CHECKING:
    from ..process.rank import Rank

_NODE_COUNTS = ("GROUP_WORLD_SIZE", "CROSS_SIZE")  # as torchrun and DeepSpeed tell their workers
_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 5.0
_LONGEST_LIFE = 3600.0
_ESTABLISHED = "01"


def start(me: Rank) -> None:
    """Call it in the process that is about to become the command."""
    command = os.getpid()

    def in_grandchild() -> None:  # so that the command has no child that it did not start
        if os.fork() == 0:
            with open("/proc/self/comm", "w") as name:
                name.write(rows.OWN_HELPER)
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
    while is_running(command) and (now := time.monotonic()) < began + _LONGEST_LIFE:
        if me.world_size != 1 and _is_connected(me.master_port or 0):
            return
        below = procfs.descendants([command], procfs.children_by_parent())
        try:
            if any(_has_joined(pid, me) for pid in (command, *below)):
                return
        except RankbindError as error:
            say(f"error: {error}")
            # salloc would report SIGKILL as success, and a handler could do so with SIGTERM.
            send(command, signal.SIGKILL if catches(command, signal.SIGTERM) else signal.SIGTERM)
            signal_trees(below, signal.SIGKILL)
            return
        # Ever more rarely, and never for more than a twentieth of a CPU.
        pause = max(_SHORTEST_PAUSE, (now - began) / 50, 20 * (time.monotonic() - now))
        if select.select(ends, [], [], min(pause, _LONGEST_PAUSE))[0]:
            return


def _is_connected(port: int) -> bool:
    """To the job's own port, which only a framework that has joined the job does."""
    tables = (files.read(f"/proc/net/{name}") or "" for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return any(row[2].endswith(f":{port:04X}") and row[3] == _ESTABLISHED for row in rows)


def _has_joined(pid: int, me: Rank) -> bool:
    """Whether this process shows that the nodes find each other. Raises if it shows a split."""
    environ = procfs.environ(pid) or {}
    if environ.get(inherited.VARIABLE) != os.environ[inherited.VARIABLE]:
        return False  # it has a prefix of its own, which has judged it, or is not the command yet
    nodes, program = me.num_nodes or 1, programs.running(pid)
    if nodes == 1:
        if error := wrong_order(program, environ):
            raise error
        return False
    started = f"{me.launcher} started {nodes} copies of the command"
    if agent := recognise.read(program, environ):
        if how := apart(agent, nodes, gets_flags=False):
            raise split_job(f"{how}, but {started}")
        return agent.stated.finds_peers  # an elastic job may have fewer nodes
    for name in _NODE_COUNTS:  # an agent may also run inside another program
        if 0 < (whole_number(environ.get(name, "")) or 0) < nodes:
            raise split_job(
                f"an agent has started its workers with {shown(name, environ[name])}, as with "
                f"--standalone, but {started}"
            )
    return "TORCHELASTIC_USE_AGENT_STORE" in environ  # only torchrun's workers have it

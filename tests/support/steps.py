"""Observing and deciding for a described machine, with no meeting and no process."""

from rankbind.meeting.model import Layout
from rankbind.startup import identity
from rankbind.startup.decide import decide
from rankbind.startup.model import Command
from rankbind.startup.observe import observe

PYTHON = Command("/usr/bin/python", ("python", "train.py"))


def decided(root, environ, options, command=PYTHON, node_rank=0, num_nodes=1):
    """The observation and the decision of one node among equal ones."""
    claim = identity.identify(environ, "node01", options, agent=command.agent is not None)
    seen = observe(claim, command, options, root=str(root))
    layout = Layout(
        first_rank=node_rank * seen.ranks,
        world_size=num_nodes * seen.ranks,
        local_rank=0,
        node_rank=node_rank,
        num_nodes=num_nodes,
        master_addr="node01",
        master_port=23456,
        run_id="run",
        payloads=("",),
    )
    return seen, decide(seen, None if claim.under_agent else layout, options)

"""Everything that is read and decided before a process is touched."""

from __future__ import annotations

import os
import sys

from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from ..base.text import count
from ..launchers.claim import Claim, two_agents
from ..machine import sysfs, visible
from ..machine.model import Machine, View
from ..placement import planner
from ..placement.model import Plan, Seat
from ..placement.topology import Topology
from . import seats

if TYPE_CHECKING:
    from ..base.options import Options
    from ..meeting.layout import Layout
    from ..meeting.meet import Meeting, Outcome


class Start:
    """One process's way from its launcher's claim to a plan for its node.

    As a *node* it stands for the ranks that it, or an agent, will start; as a *rank* for itself.
    """

    machine: Machine | None = None  # unknown off Linux
    view = View()
    seat: Seat | None = None
    node_seats: list[Seat]
    plan: Plan | None = None
    position = 0  # of our row in the plan
    count = 1  # the ranks that this process stands for
    outcome: Outcome | None = None
    meeting: Meeting | None = None

    def __init__(
        self, claim: Claim, options: Options, agent: bool = False, in_program: bool = False
    ) -> None:
        self.claim = claim
        self.options = options
        self.agent = agent
        self.in_program = in_program
        self.per_node = options.per_node or claim.per_node
        self.is_node = agent or claim.role == "node" or options.per_node is not None
        self.is_alone = claim.role == "alone" and not self.is_node
        self.troubles: list[str] = []  # why binding cannot work
        self.node_seats = []

    @property
    def layout(self) -> Layout | None:
        return self.outcome.layout if self.outcome else None

    @property
    def mask_launcher(self) -> str:
        claim = self.claim
        return claim.outer.launcher if claim.settled and claim.outer else claim.launcher

    def settle(self, meet: bool = True, root: str = "") -> Start:
        claim = self.claim
        if self.is_node and claim.role == "rank":
            self._refuse_second_agent()
        if not self.is_alone:
            self._look_around(root)
        if self.is_node:
            self.count = self._count_ranks()
        members = getattr(claim, claim.size_field)
        waits = meet and self.options.meet != "off"
        if not claim.settled and (waits or (meet and members == 1)):
            self._meet()
        if self.machine and self.seat:
            self._plan(self.machine, self.seat)
        return self

    def fail_or_note(self, trouble: str) -> None:
        if self.options.strict:
            raise RankbindError(trouble, "drop --strict to run unbound")
        self.troubles.append(trouble)

    def _refuse_second_agent(self) -> None:
        claim = self.claim
        if claim.settled:
            raise RankbindError(
                f"{claim.launcher} has already started this rank ({claim.cite('local_rank')}), "
                "but the command would start ranks again: two agents of one job on one host",
                "drop --per-node, or the outer agent",
            )
        if (claim.local_world_size or 1) > 1 and self.options.meet != "off":
            raise two_agents(
                f"{claim.cite('local_world_size')} puts several copies on {claim.hostname}"
            )

    def _look_around(self, root: str) -> None:
        if sys.platform != "linux" or not hasattr(os, "sched_setaffinity"):
            return
        try:
            self.machine = sysfs.read(root)
        except RankbindError as error:
            self.fail_or_note(f"cannot read this machine's topology: {error.message}")
            return
        claim = self.claim
        self.view = visible.view(self.machine, claim.environ, self.options.device, live=True)
        may_ask = self.options.bind == "auto" and claim.channel.startswith("pmix")
        self.seat = seats.observe(
            claim, self.machine, self.view, self._ask_pmix if may_ask else None
        )

    def _open_meeting(self) -> Meeting:
        if self.meeting is None:
            from ..meeting.meet import Meeting

            self.meeting = Meeting(self.claim, self.options, self.in_program)
        return self.meeting

    def _ask_pmix(self, key: str) -> str | None:
        try:
            return self._open_meeting().open_channel().job_fact(key)
        except RankbindError:
            return None  # then the intent is unknown, and the masks are kept

    def _count_ranks(self) -> int:
        per_node = self.per_node
        sets = len(self.view.devices) // (self.options.devices_per_rank or 1)
        if per_node == "auto" or (per_node is None and self.agent):
            return max(1, sets)
        if per_node == "gpu":
            if not sets:
                raise self._too_few_devices()
            return sets
        if per_node == "numa":
            if not self.machine or not self.seat:
                return 1
            options = self.options._replace(devices_per_rank=None)
            cpus = planner.plan(self.machine, [self.seat], options).cpus
            return len(Topology(self.machine).nodes(cpus))
        return int(per_node or 1)

    def _too_few_devices(self) -> RankbindError:
        usable = count(len(self.view.devices), "usable device")
        others = ", ".join(sorted(set(self.machine.driverless))[:3]) if self.machine else ""
        return RankbindError(
            f"--per-node gpu, but {self.claim.hostname} shows {usable} to this process"
            + f" (not usable: {others})" * bool(others),
            "check the driver, the job's GPUs and the visible-device variables, or give a number",
        )

    def _meet(self) -> None:
        meeting = self._open_meeting()
        meeting.learn_world_size()
        seat = seats.encode(self.seat) if self.seat else ""
        self.outcome = meeting.hold(
            seat, self.count, one_per_node=self.is_node and self.options.meet != "off"
        )

    def _plan(self, machine: Machine, seat: Seat) -> None:
        options, layout = self.options, self.layout
        unseen_ranks = False
        if self.agent:  # it gets all the node's CPUs, to hand on
            self.node_seats = [seat._replace(devices=())]
            options = options._replace(policy="exclusive")
        elif self.is_node:
            self.node_seats = [seat] * self.count
        elif layout and all(layout.seats):
            self.node_seats, self.position = seats.decode(layout.seats), layout.local_rank
        else:
            self.node_seats, self.position = seats.assume(
                self.claim, machine, seat, options.devices_per_rank
            )
            unseen_ranks = len(self.node_seats) < (self.claim.local_world_size or 1)
        try:
            self.plan = planner.plan(machine, self.node_seats, options, unseen_ranks)
        except RankbindError as error:
            if not options.reserve:
                raise
            self.plan = planner.plan(
                machine, self.node_seats, options._replace(reserve=frozenset()), unseen_ranks
            )
            self.fail_or_note(error.message)  # a site's setting must not stop a small job
        if self.agent:
            row = self.plan.rows[0]._replace(cpus=self.plan.cpus)
            self.plan = self.plan._replace(rows=(row,))

    def close(self, status: int = 0) -> None:
        if self.meeting and self.meeting.channel:
            self.meeting.channel.close(status)

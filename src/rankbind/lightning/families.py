"""Our cluster environment and strategies, which work under every launcher and under none.

Lightning has four packages, each with its own base classes. `classes` joins ours to one family.
"""

from __future__ import annotations

import os
import signal
from functools import cache
from typing import Any

from ..base.errors import RankbindError
from ..base.options import Options
from ..frameworks.agents import Agent, Stated
from ..launchers import rows
from ..launchers.claim import Claim
from ..launchers.resolve import resolve
from ..process import inherited
from ..process.rank import Rank, unplaced
from ..startup import identity, in_program
from ..startup.model import Command

_NETWORK = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


class JobEnvironment:
    """Meets the other ranks and binds this one. The options are those of `rankbind.init`."""

    def __init__(
        self, auto_requeue: bool = True, requeue_signal: int | None = None, **options: object
    ) -> None:
        self._options = in_program.read_options(options)
        self._user_set_threads = "OMP_NUM_THREADS" in os.environ
        self.me = _find(self._options)
        # If no launcher has, Lightning starts this node's ranks, and tells us how many there are.
        self.launched = self.me.role == "rank" and not rows.find(self.me.launcher).self_started
        self._rank, self._world_size = self.me.rank or 0, self.me.world_size or 1
        self.devices: list[int] = []  # of the ranks that Lightning starts; set by JobStrategy
        self.auto_requeue = auto_requeue and "SLURM_JOB_ID" in os.environ
        self.requeue_signal = requeue_signal or signal.SIGUSR1

    @staticmethod
    def detect() -> bool:
        return identity.detect().role != "alone"

    @property
    def creates_processes_externally(self) -> bool:
        return self.launched or "LOCAL_RANK" in os.environ

    @property
    def main_address(self) -> str:
        return self.me.master_addr or ""

    @property
    def main_port(self) -> int:
        return self.me.master_port or 0

    def world_size(self) -> int:
        return self._world_size

    def global_rank(self) -> int:
        return self._rank

    def local_rank(self) -> int:
        return self.me.local_rank or 0 if self.launched else int(os.environ.get("LOCAL_RANK", 0))

    def node_rank(self) -> int:
        return self.me.node_rank or 0

    def set_global_rank(self, rank: int) -> None:
        if not self.launched:
            self._rank = rank

    def set_world_size(self, size: int) -> None:
        if self.launched:
            return
        self._world_size = size
        # Bind only once Lightning has started the other ranks, or they would inherit the binding.
        placed = inherited.earlier_placement(os.environ)
        if "LOCAL_RANK" in os.environ and not (placed and placed.me.role == "rank"):
            self.me = in_program.place_here(self._own_claim(), self._options, self.devices).me

    def _own_claim(self) -> Claim:
        """Rank 0 lacks some variables that Lightning gives the other ranks, so we fill them in."""
        environ = inherited.fresh(os.environ)
        environ.pop("RANK", None)
        if not self._user_set_threads:
            environ.pop("OMP_NUM_THREADS", None)  # Lightning's guess, made before we could bind
        environ |= {"WORLD_SIZE": str(self._world_size), "NODE_RANK": str(self.node_rank())}
        environ |= {"LOCAL_RANK": str(self.local_rank())}
        environ |= {"MASTER_ADDR": self.main_address, "MASTER_PORT": str(self.main_port)}
        options = Options(nnodes=self.me.num_nodes or 1)
        return resolve(environ, identity.this_host(), options)

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """For jobs that a launcher started, the guard has already compared the two."""
        if not self.launched and num_nodes != (self.me.num_nodes or num_nodes):
            raise RankbindError(
                f"Lightning has num_nodes={num_nodes}, but {self.me.launcher} says "
                f"{self.me.num_nodes}",
                "use rankbind's DDPStrategy, which needs no num_nodes",
            )

    def teardown(self) -> None:
        """Release nothing, as a second `fit` needs the same port and placement."""


def _find(options: Options) -> Rank:
    if placed := inherited.earlier_placement(os.environ):
        return placed.me
    claim = identity.identify(os.environ, identity.this_host(), options, os.getpid())
    if claim.role == "rank" and not claim.row.self_started:
        return in_program.place_here(claim, options).me
    if claim.role == "rank":
        return unplaced(claim.job())
    # In a job of several nodes, Lightning is the agent that starts the ranks.
    agent = Agent({}, Stated()) if claim.role == "node" else None
    spec = in_program.prepare(claim, options, Command(agent=agent)).decision.specs[0]
    network = {name: spec.variables.get(name) for name in _NETWORK}
    os.environ.update({name: value for name, value in network.items() if value})
    return spec.placed.me


class JobStrategy:
    """Gets `num_nodes` and `devices` from the job. Its arguments are those of Lightning's own."""

    _environment_class: type[JobEnvironment]
    cluster_environment: JobEnvironment
    parallel_devices: list[Any] | None
    _num_nodes = 1

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        if keywords.get("cluster_environment") is None:
            keywords["cluster_environment"] = self._environment_class()
        super().__init__(*arguments, **keywords)

    @property
    def num_nodes(self) -> int:
        return self.cluster_environment.me.num_nodes or self._num_nodes

    @num_nodes.setter
    def num_nodes(self, stated: int) -> None:
        self._num_nodes = stated  # the connector always writes its argument here

    @property
    def num_processes(self) -> int:
        environment = self.cluster_environment
        launched = environment.launched and environment.me.local_world_size
        return launched or len(self.parallel_devices or ())

    @property
    def distributed_sampler_kwargs(self) -> dict[str, int]:
        environment = self.cluster_environment
        return {"num_replicas": environment.world_size(), "rank": environment.global_rank()}

    def set_world_ranks(self) -> None:
        self._tell_devices()
        super().set_world_ranks()  # type: ignore[misc]

    def _set_world_ranks(self) -> None:
        """Fabric's name for the same step."""
        self._tell_devices()
        super()._set_world_ranks()  # type: ignore[misc]

    def _tell_devices(self) -> None:
        """A rank that Lightning has started binds itself in that step, and needs the devices."""
        if isinstance(self.cluster_environment, JobEnvironment):
            gpus = [device for device in self.parallel_devices or () if device.type != "cpu"]
            self.cluster_environment.devices = [device.index for device in gpus]

    @property
    def root_device(self) -> Any:
        environment, devices = self.cluster_environment, self.parallel_devices or []
        local_rank, planned = environment.local_rank(), environment.me.device_index
        chosen_by_user = [device.index for device in devices] != list(range(len(devices)))
        if not environment.launched or planned is None or chosen_by_user:
            return devices[local_rank % len(devices)]
        return type(devices[0])(devices[0].type, planned)


@cache
def classes(package: str, home: str) -> tuple[type, type, type]:
    """The environment, DDP and FSDP. `home` is the module in which pickle finds them again."""
    distribution = "lightning" if "." in package else "pytorch-lightning"
    environments = in_program.need(f"{package}.plugins.environments", distribution, home)
    strategies = in_program.need(f"{package}.strategies", distribution, home)
    # Only for a SLURMEnvironment does the Trainer requeue a pre-empted job.
    bases = (JobEnvironment, environments.SLURMEnvironment)
    environment = type("ClusterEnvironment", bases, {"__module__": home})
    body = {"__module__": home, "_environment_class": environment}
    ddp, fsdp = (
        type(n, (JobStrategy, getattr(strategies, n)), body)
        for n in ("DDPStrategy", "FSDPStrategy")
    )
    return environment, ddp, fsdp

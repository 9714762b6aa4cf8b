"""What to do when a script's `num_nodes` or `devices` cannot be right for the job."""

from __future__ import annotations

import inspect
import os
import traceback
from importlib import import_module
from typing import Any

from ..base.errors import RankbindError
from ..base.text import count, say
from ..launchers import rows
from ..process.inherited import earlier_placement
from ..process.rank import Placed
from ..startup.in_program import move_to_devices
from . import requeue
from .families import JobEnvironment, JobStrategy

# By the module that defines a Trainer or a Fabric: our module with the strategies for it.
_HOMES = {
    "lightning.fabric.fabric": "rankbind.lightning.fabric",
    "pytorch_lightning.trainer.trainer": "rankbind.lightning.pytorch_lightning",
    "lightning_fabric.fabric": "rankbind.lightning.lightning_fabric",
}


def examine(trainer_package: str) -> list[object]:
    """Raise, warn, or return a callback that raises once training begins."""
    placed = earlier_placement(os.environ)
    arguments = _constructor_arguments()
    if not placed or not arguments or not placed.joined or placed.me.role != "rank":
        return []
    if rows.find(placed.me.launcher).self_started:
        return []
    owner = arguments["self"]
    strategy, stated, fix = owner.strategy, _disagreements(placed, arguments), _one_line_fix(owner)
    if indexes := _listed_gpus(arguments["devices"]):
        _restore_gpus(placed, strategy, indexes)
    is_parallel = hasattr(strategy, "num_processes")
    if not is_parallel and placed.me.world_size != 1:
        sees_one_gpu = placed.visible_devices == 1 and not placed.virtual_local_rank
        error = RankbindError(
            f"each of the {placed.me.world_size} ranks would train alone, with "
            f"{type(strategy).__name__}{_after_colon(stated)}",
            f"{fix}, or add --virtual-local-rank to rankbind run"
            if sees_one_gpu and not stated
            else f"remove num_nodes, devices and strategy from the script, or {fix}",
        )
        if not trainer_package:
            raise error
        return [_refusing_callback(trainer_package, error)]  # testing on one device is fine
    if is_parallel and not isinstance(strategy, JobStrategy):
        _check_sharding(placed, strategy, stated, fix)
    _follow_gpus(placed, strategy, indexes, fix)
    if is_parallel and stated and placed.me.rank == 0:
        say(f"warning: {stated}; training goes on with all {placed.me.world_size} ranks")
    return requeue.callbacks(trainer_package, placed)


def _after_colon(text: str) -> str:
    return f": {text}" if text else ""


def _constructor_arguments() -> dict[str, Any]:
    """Factories get no arguments, but are called from the constructor, whose frame has them."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        is_constructor = frame.f_code.co_name == "__init__"
        if is_constructor and {"num_nodes", "devices", "self"} <= set(frame.f_locals):
            return dict(frame.f_locals)
    return {}


def _disagreements(placed: Placed, arguments: dict[str, Any]) -> str:
    me, owner = placed.me, type(arguments["self"]).__name__
    nodes, devices = arguments["num_nodes"], arguments["devices"]
    # Only Trainer itself takes our variable as its default, so another class shows its own 1.
    unstated = nodes == 1 and owner != "Trainer"
    if placed.virtual_local_rank and nodes == me.world_size:
        unstated = True  # there, Lightning takes each rank for a node
    found = []
    if me.num_nodes and nodes != me.num_nodes and not unstated:
        default = os.environ.get("PL_TRAINER_NUM_NODES")
        source = "PL_TRAINER_NUM_NODES" if str(nodes) == default else owner
        job = f"{count(me.num_nodes, 'node')} ({me.launcher}, GROUP_WORLD_SIZE={me.num_nodes})"
        found.append(f"{source} has num_nodes={nodes}, but the job has {job}")
    number = len(_listed_gpus(devices)) or devices
    local, default = me.local_world_size, os.environ.get("PL_TRAINER_DEVICES")
    if local and str(number).isdigit() and str(number) not in (str(local), default):
        job = f"{count(local, 'rank')} on this node ({me.launcher}, LOCAL_WORLD_SIZE={local})"
        found.append(f"{owner} has devices={devices}, but the job has {job}")
    return "; ".join(found)


def _check_sharding(placed: Placed, strategy: Any, stated: str, fix: str) -> None:
    me = placed.me
    on_cpu = strategy.parallel_devices[0].type == "cpu"
    replicas = strategy.num_nodes * strategy.num_processes
    if on_cpu and strategy.num_nodes == 1 and replicas == me.world_size:
        return  # Lightning takes all ranks for one node's, but shards the data correctly
    if placed.virtual_local_rank:
        if replicas == me.world_size and strategy.num_processes == 1:
            return
        raise RankbindError(
            f"with --virtual-local-rank Lightning needs devices=1 and num_nodes={me.world_size}, "
            f"but has {strategy.num_processes} and {strategy.num_nodes}",
            f"remove num_nodes and devices from the script, or {fix}",
        )
    if not placed.even:
        raise RankbindError(
            "the job's nodes have different numbers of ranks "
            f"({me.local_world_size} of {me.world_size} are here), "
            "and Lightning's own strategies would shard the data wrongly",
            f"{fix}, or launch with {rows.find(placed.mask_launcher).even_nodes}",
        )
    local = me.local_world_size or strategy.num_processes
    if not on_cpu and 0 < placed.visible_devices < local:
        raise RankbindError(
            f"each rank sees {count(placed.visible_devices, 'GPU')}, but Lightning's own "
            f"strategies take the local rank, up to {local - 1}, as the device index",
            f"{fix}, add --virtual-local-rank to rankbind run, or launch with "
            f"{rows.find(placed.mask_launcher).all_devices}",
        )
    if replicas != me.world_size or strategy.num_processes != local:
        raise RankbindError(
            f"Lightning would shard the data for {count(strategy.num_nodes, 'node')} of "
            f"{count(strategy.num_processes, 'device')}, but the job has "
            f"{count(me.world_size or 0, 'rank')}{_after_colon(stated)}",
            "for one rank per GPU add --per-node gpu to rankbind run"
            if local == 1 and placed.visible_devices > 1
            else f"remove num_nodes and devices from the script, or {fix}",
        )


def _listed_gpus(devices: object) -> list[int]:
    """The indexes that a `devices` argument names; none if it is a count."""
    if isinstance(devices, str) and "," in devices:
        devices = [int(word) for word in devices.split(",") if word.strip().isdigit()]
    if isinstance(devices, str) or not hasattr(devices, "__iter__"):
        return []
    return [index for index in devices if isinstance(index, int)]


def _restore_gpus(placed: Placed, strategy: Any, indexes: list[int]) -> None:
    """Fabric lets our LT_DEVICES, a count, overrule the GPUs that the script names."""
    devices = getattr(strategy, "parallel_devices", None) or [strategy.root_device]
    if devices[0].type == "cpu" or [device.index for device in devices] == indexes:
        return
    visible = strategy.accelerator.auto_device_count()
    if not all(0 <= index < visible for index in indexes):
        raise RankbindError(
            f"the script has devices={indexes}, but rank {placed.me.rank} sees "
            f"{count(visible, 'GPU')}",
            "remove devices from the script, or let each rank see all of the node's GPUs",
        )
    own = [type(devices[0])(devices[0].type, index) for index in indexes]
    if hasattr(strategy, "parallel_devices"):
        strategy.parallel_devices = own
    elif len(own) == 1:
        strategy.root_device = own[0]
    else:
        raise RankbindError(
            f"the script has devices={indexes}, but the job has one rank on this node",
            "add --per-node gpu to rankbind run, or name one device",
        )


def _follow_gpus(placed: Placed, strategy: Any, indexes: list[int], fix: str) -> None:
    """Compare Lightning's GPU with the planned one. The script's own list, `indexes`, wins."""
    me = placed.me
    if not me.device_indexes or strategy.root_device.type == "cpu":
        return
    ranks, own = me.local_world_size or 1, me.local_rank or 0
    was_moved = placed.replanning is not None and placed.replanning.for_script
    if not indexes and was_moved and not isinstance(strategy, JobStrategy):
        indexes = list(range(ranks))  # an earlier Trainer had a list, and this one has none
    if not indexes:
        if strategy.root_device.index not in me.device_indexes:
            raise RankbindError(
                f"rank {me.rank} was placed for device {me.device_index}, but Lightning's own "
                f"strategies take its local rank, and so {strategy.root_device}",
                f"{fix}, or add --virtual-local-rank to rankbind run",
            )
        return
    chosen = [indexes[rank % len(indexes)] for rank in range(ranks)]
    # All of the node's ranks must move, or none: one's device may stay while another's changes.
    in_turn = chosen == list(range(ranks)) and len(me.device_indexes) == 1 and not was_moved
    if chosen[own] in me.device_indexes and (in_turn or ranks == 1 or placed.visible_devices == 1):
        return
    moved = move_to_devices(placed, chosen)
    environment = getattr(strategy, "cluster_environment", None)
    if isinstance(environment, JobEnvironment):
        environment.me = moved.me
    if me.rank == 0 and moved.me != me:
        say(f"the script has devices={indexes}, so the ranks are now placed for those")


def _one_line_fix(owner: Any) -> str:
    homes = (_HOMES.get(base.__module__) for base in type(owner).__mro__)
    return f"pass strategy=DDPStrategy() from {next(filter(None, homes), 'rankbind.lightning')}"


def _refusing_callback(package: str, error: RankbindError) -> object:
    def setup(self: object, trainer: object, pl_module: object, stage: str) -> None:
        if stage == "fit":
            raise error

    return type("RankbindGuard", (import_module(package).Callback,), {"setup": setup})()

"""PyTorch: the process group, the device and the loader's size, from the job."""

from __future__ import annotations

from typing import Any

from .base import procfs
from .base.errors import RankbindError
from .base.text import say
from .findings.catalogue import Finding
from .machine import pci, vendors
from .process.rank import Placed, Rank
from .startup.in_program import joined_placement, need, placement

__all__ = ["device", "init_process_group", "loader_workers"]


def init_process_group(backend: str | None = None, *, mpi: bool = False, **arguments: Any) -> Rank:
    """`rankbind.init()`, then select this rank's device and join the default process group.

    With `mpi=True` MPI is initialised too, for libraries that call it. Other arguments go to
    `torch.distributed.init_process_group`.
    """
    placed = joined_placement()  # before importing torch, which sizes its thread pool on import
    torch, me = need("torch", "torch", __name__), placed.me
    if mpi:
        _initialise_mpi(me)
    own = device()
    vendor = vendors.find(placed.vendor)
    if own.type != "cpu":
        _select(torch, own)
        _compare_address(torch, placed, own)
    elif vendor:
        say(f"warning: this torch cannot use {placed.vendor} devices, so the group is of CPUs")
    if not torch.distributed.is_initialized():
        backend = backend or _backend(torch, own)
        if backend in ("nccl", "xccl"):
            arguments.setdefault("device_id", own)
        torch.distributed.init_process_group(
            backend, rank=me.rank, world_size=me.world_size, **arguments
        )
    return me


def device() -> Any:
    """This rank's `torch.device`."""
    placed, torch = placement(), need("torch", "torch", __name__)
    vendor, me = vendors.find(placed.vendor), placed.me
    if vendor and vendor.torch_module:
        need(vendor.torch_module, vendor.torch_package, __name__)
    if vendor and not vendor.torch_takes_index:
        return torch.device(vendor.torch_device)
    if placed.vendor == "cpu":
        return torch.device("cpu")
    kind = vendor.torch_device if vendor and vendor.torch_device else _accelerator(torch)
    if kind == "cpu" or not getattr(torch, kind).is_available():
        return torch.device("cpu")
    if me.device_index is None:
        return torch.device(kind, (me.local_rank or 0) % getattr(torch, kind).device_count())
    return torch.device(kind, me.device_index)


def _accelerator(torch: Any) -> str:
    """torch may know a vendor that we do not: a plug-in such as torch_npu registers its own."""
    if torch.cuda.is_available():
        return "cuda"
    found = torch.accelerator.current_accelerator() if hasattr(torch, "accelerator") else None
    # Apple's GPU has no collectives, so a group there is one of CPUs.
    return "cpu" if found is None or found.type == "mps" else str(found.type)


def _select(torch: Any, own: Any) -> None:
    module = getattr(torch, own.type)
    if hasattr(module, "set_device"):
        module.set_device(own)
    else:
        torch.accelerator.set_device_index(own.index)


def _backend(torch: Any, own: Any) -> str | None:
    """None leaves the choice to torch."""
    known = {vendor.torch_device: vendor.backend for vendor in vendors.VENDORS} | {"cpu": "gloo"}
    return known.get(own.type) or torch.distributed.Backend.default_device_backend_map.get(own.type)


def _initialise_mpi(me: Rank) -> None:
    world = need("mpi4py.MPI", "mpi4py", "init_process_group(mpi=True)")
    if not world.Is_initialized():
        world.Init_thread()
    rank, size = world.COMM_WORLD.Get_rank(), world.COMM_WORLD.Get_size()
    if (rank, size) != (me.rank, me.world_size):
        raise RankbindError(
            f"MPI makes this process rank {rank} of {size}, but it is rank {me.rank} of "
            f"{me.world_size}",
            "start every rank with the mpirun of mpi4py's MPI library, or with srun --mpi=pmix, "
            "and without --per-node or torchrun",
        )


def _compare_address(torch: Any, placed: Placed, own: Any) -> None:
    facts = getattr(torch, own.type).get_device_properties(own) if own.type == "cuda" else None
    real = tuple(getattr(facts, f"pci_{name}_id", -1) for name in ("domain", "bus", "device"))
    if placed.pci and -1 not in real and real != pci.sort_key(placed.pci)[:3]:
        address = pci.format_address(real[0], real[1], real[2], 0)
        evidence = f"rank {placed.me.rank} was placed for {placed.pci}, but {own} is {address}"
        fix = "do not change device masks after rankbind starts"
        if (vendor := vendors.find(placed.vendor)) and vendor.order_fix:
            fix = f"{vendor.order_fix}, and {fix}"
        say(Finding("wrong-device", evidence, fix).text())


def loader_workers(limit: int = 8) -> int:
    """A DataLoader's `num_workers`: this rank's cores, less one for training, up to `limit`."""
    cores = placement().threads or len(procfs.affinity(0))
    return max(0, min(limit, cores - 1))

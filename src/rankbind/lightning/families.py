"""Our classes, joined to the base classes of one of Lightning's four packages."""

from __future__ import annotations

from functools import cache
from importlib import import_module

from ..base.errors import MissingPackage
from .environment import JobEnvironment
from .strategy import JobStrategy


@cache
def classes(package: str, home: str) -> tuple[type, type, type]:
    """The environment, DDP and FSDP. `home` is the module in which pickle finds them again."""
    try:
        environments = import_module(f"{package}.plugins.environments")
        strategies = import_module(f"{package}.strategies")
    except ModuleNotFoundError as error:
        if error.name != package.partition(".")[0]:
            raise
        distribution = "lightning" if "." in package else "pytorch-lightning"
        raise MissingPackage.needed_by(home, distribution) from None
    # Only for a SLURMEnvironment does the Trainer requeue a pre-empted job.
    bases = (JobEnvironment, environments.SLURMEnvironment)
    environment = type("ClusterEnvironment", bases, {"__module__": home})
    body = {"__module__": home, "_environment_class": environment}
    ddp, fsdp = (
        type(n, (JobStrategy, getattr(strategies, n)), body)
        for n in ("DDPStrategy", "FSDPStrategy")
    )
    return environment, ddp, fsdp

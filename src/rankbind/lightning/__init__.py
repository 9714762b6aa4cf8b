"""A cluster environment and strategies for Lightning that take everything from the job.

This module serves `lightning.pytorch`. Lightning's other packages each need classes of their
own, found in `.fabric`, `.pytorch_lightning` and `.lightning_fabric`.
"""

from __future__ import annotations

__all__ = ["ClusterEnvironment", "DDPStrategy", "FSDPStrategy"]


def __getattr__(name: str) -> type:
    """Lazy, because Lightning imports this package for everyone who has installed it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .families import classes

    return classes("lightning.pytorch", __name__)[__all__.index(name)]

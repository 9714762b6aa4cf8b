"""The environment and strategies for `lightning_fabric`."""

from .families import classes

ClusterEnvironment, DDPStrategy, FSDPStrategy = classes("lightning_fabric", __name__)

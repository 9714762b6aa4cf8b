"""The environment and strategies for `lightning.fabric`."""

from .families import classes

ClusterEnvironment, DDPStrategy, FSDPStrategy = classes("lightning.fabric", __name__)

"""The environment and strategies for `pytorch_lightning`."""

from .families import classes

ClusterEnvironment, DDPStrategy, FSDPStrategy = classes("pytorch_lightning", __name__)

"""Compares a Trainer or Fabric with the job, while it is being constructed.

Lightning loads these factories for everyone who has rankbind installed, so outside a
rankbind job they import nothing and return nothing.
"""

from __future__ import annotations

import os
from functools import partial


def _callbacks(package: str) -> list[object]:
    if "RANKBIND_PLACED" not in os.environ:
        return []
    from .mismatch import examine

    return examine(package)


for_lightning_trainer = partial(_callbacks, "lightning.pytorch")
for_pytorch_lightning_trainer = partial(_callbacks, "pytorch_lightning")
for_fabric = partial(_callbacks, "")

"""Lightning's own requeue at Slurm's time limit, for ranks that are not Slurm's tasks.

The Trainer requeues only under its Slurm environment, which would give all of a task's ranks one
identity. So its handler is installed here.
"""

from __future__ import annotations

import os
import signal
import threading
from importlib import import_module
from typing import Any

from ..launchers import rows
from ..process.rank import Placed


def callbacks(package: str, placed: Placed) -> list[object]:
    is_interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    is_srun = rows.find(placed.mask_launcher).requeues and not is_interactive
    is_asked_for = "_RANKBIND_REQUEUE" in os.environ  # by --requeue, under any launcher
    if not package or not (is_srun or is_asked_for):
        return []  # `package` is empty for Fabric, which has no handler
    if "TORCHELASTIC_RUN_ID" not in os.environ and not is_asked_for:
        return []  # the Trainer will choose its Slurm environment, which has the handler
    slurm = import_module(f"{package}.plugins.environments").SLURMEnvironment

    def setup(self: object, trainer: Any, pl_module: object, stage: str) -> None:
        has_chosen = isinstance(trainer._accelerator_connector.cluster_environment, slurm)
        if not has_chosen and _is_ours_to_set(signal.SIG_DFL):
            signal.signal(signal.SIGUSR1, trainer._signal_connector._slurm_sigusr_handler_fn)

    def teardown(self: object, trainer: Any, pl_module: object, stage: str) -> None:
        if _is_ours_to_set(trainer._signal_connector._slurm_sigusr_handler_fn):
            signal.signal(signal.SIGUSR1, signal.SIG_DFL)

    body = {"setup": setup, "teardown": teardown}
    return [type("RankbindRequeue", (import_module(package).Callback,), body)()]


def _is_ours_to_set(expected: object) -> bool:
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGUSR1) == expected

"""Should say: no rank is in a collective; all sleep in FileBaton.wait from the marked line; delete
the stale lock.
"""

import pathlib

import torch.distributed as dist
from torch.utils.file_baton import FileBaton

lock = pathlib.Path("extension.lock")
lock.touch()  # what a killed build leaves behind


def load_extension():
    baton = FileBaton(str(lock))
    if not baton.try_acquire():
        baton.wait()  # CULPRIT


dist.init_process_group("gloo")
dist.barrier()
load_extension()
dist.barrier()

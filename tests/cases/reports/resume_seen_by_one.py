"""Three ranks. Should say: rank 2 does not see the checkpoint, so it skips the marked broadcast
that the others call.

From https://github.com/KempnerInstitute/KempnerForge/issues/49
"""

from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
disk = Path(f"node{dist.get_rank() // 2}")  # each node has its own
disk.mkdir(exist_ok=True)
if dist.get_rank() == 0:
    (disk / "step").write_text("5")
dist.barrier()
state = [0]
if (disk / "step").exists():
    state = [int((disk / "step").read_text())]
    dist.broadcast_object_list(state)  # CULPRIT
for _ in range(state[0], 20):
    dist.all_reduce(torch.ones(256))

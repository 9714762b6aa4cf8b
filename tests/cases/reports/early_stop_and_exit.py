"""Should say: rank 0 alone stopped early and exited with status 0, while rank 1 needed it in the
marked backward. Rank 1's error is the effect.

From https://github.com/speechbrain/speechbrain/pull/2051
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
epochs_without_gain = 0
for _ in range(10):
    for _ in range(4):
        model(torch.randn(4, 8)).sum().backward()  # CULPRIT
    if dist.get_rank() == 0:
        epochs_without_gain += 1
    if epochs_without_gain == 3:
        break
dist.destroy_process_group()  # CULPRIT

"""Should say: rank 1 skipped the marked backward once, long before anybody waits. At the epoch's
end it is one call short.

From https://github.com/NVIDIA-NeMo/Automodel/pull/2468
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
batches = torch.randn(200, 4, 8)
if dist.get_rank() == 1:
    batches[10] = torch.nan
for _ in range(2):
    for batch in batches:
        loss = model(batch).sum()
        if not loss.isfinite():
            continue
        loss.backward()  # CULPRIT
    dist.barrier()

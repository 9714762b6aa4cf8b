"""Three ranks. Should say: rank 0 alone reaches the marked barrier, since the others return before
it.

From https://github.com/EleutherAI/sparsify/pull/5
"""

import torch
import torch.distributed as dist


def save(model):
    if dist.get_rank() != 0:
        return
    torch.save(model.state_dict(), "weights.pt")
    dist.barrier()  # CULPRIT


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
for step in range(30):
    model(torch.randn(4, 8)).sum().backward()
    if step % 10 == 9:
        save(model)

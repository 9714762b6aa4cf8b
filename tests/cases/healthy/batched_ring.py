"""For 6 s the ranks pass tensors round a ring with batch_isend_irecv, and call no collective."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
block = torch.full((4,), float(rank))
for _ in range(60):
    received = torch.empty(4)
    send = dist.P2POp(dist.isend, block, (rank + 1) % size)
    receive = dist.P2POp(dist.irecv, received, (rank - 1) % size)
    for request in dist.batch_isend_irecv([send, receive]):
        request.wait()
    block = received + 1
    time.sleep(0.1)
print(block.tolist())
dist.barrier()
dist.destroy_process_group()
print("WHOLE")

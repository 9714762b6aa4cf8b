"""Each rank writes its checkpoint for 6 s, as to a slow file system. With `first`, rank 0 alone."""

import io
import sys
import time

import torch
import torch.distributed as dist


class SlowFile(io.FileIO):
    def write(self, data):
        time.sleep(len(data) / 400_000)
        return super().write(data)


dist.init_process_group("gloo")
for _ in range(10):
    dist.all_reduce(torch.ones(1))
if dist.get_rank() == 0 or sys.argv[1:] != ["first"]:
    with SlowFile(f"shard{dist.get_rank()}.pt", "w") as file:
        torch.save([torch.ones(5000) for _ in range(120)], file)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")

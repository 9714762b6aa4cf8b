"""One rank. It computes for seconds in one call that holds the GIL, so no thread of it can run."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
print(sum(range(400_000_000)))
dist.barrier()
dist.destroy_process_group()
print("WHOLE")

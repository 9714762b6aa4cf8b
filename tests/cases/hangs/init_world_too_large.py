"""Should say: both ranks wait in init_process_group (marked) for a world of 4; the job has 2."""

import os

import torch.distributed as dist

dist.init_process_group("gloo", rank=int(os.environ["RANK"]), world_size=4)  # CULPRIT
dist.barrier()

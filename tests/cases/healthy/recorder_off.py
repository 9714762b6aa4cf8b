"""The flight recorder is turned off, and stays off. The ranks train for 6 s."""

import json
import os
import time

import torch
import torch.distributed as dist

os.environ["TORCH_FR_BUFFER_SIZE"] = "0"
dist.init_process_group("gloo")
for _ in range(60):
    dist.all_reduce(torch.ones(1))
    time.sleep(0.1)
assert not json.loads(torch._C._distributed_c10d._dump_fr_trace_json()).get("entries")
dist.barrier()
dist.destroy_process_group()
print("WHOLE")

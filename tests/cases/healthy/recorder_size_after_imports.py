"""The flight recorder's size is set well after the imports, and must hold."""

import json
import os
import time

import torch
import torch.distributed as dist

time.sleep(2.5)
os.environ["TORCH_FR_BUFFER_SIZE"] = "7"
dist.init_process_group("gloo")
for _ in range(30):
    dist.all_reduce(torch.ones(1))
    time.sleep(0.05)
entries = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]
assert len(entries) == 7, len(entries)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")

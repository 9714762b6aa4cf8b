"""Three ranks. Should say: rank 2 makes the groups in another order than the rest, at the marked
line, so each waits there for the other.

After https://github.com/pytorch/pytorch/issues/25390, where the ranks' calls of new_group differ.
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
layout = [("tensor", [0, 1]), ("data", [0, 1, 2])]
dist.barrier()
groups = {}
# Each rank makes its own groups first.
for name, members in sorted(layout, key=lambda entry: dist.get_rank() not in entry[1]):
    groups[name] = dist.new_group(members)  # CULPRIT
dist.all_reduce(torch.ones(1), group=groups["data"])

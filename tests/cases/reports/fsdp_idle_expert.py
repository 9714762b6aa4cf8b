"""Should say: rank 1 routed no token to one expert, and skipped its gather at the marked line.

From https://github.com/THUDM/slime/pull/1010
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))

    def forward(self, tokens, routes):
        output = torch.zeros_like(tokens)
        for index in routes.unique().tolist():
            chosen = routes == index
            output[chosen] = self.experts[index](tokens[chosen])  # CULPRIT
        return output


dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
model = Mixture()
for module in (*model.experts, model):
    fully_shard(module, mesh=mesh)
for step in range(12):
    used = 2 if step == 7 and dist.get_rank() == 1 else 3
    model(torch.randn(6, 8), torch.arange(6) % used).sum().backward()

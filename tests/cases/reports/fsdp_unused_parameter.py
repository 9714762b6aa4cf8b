"""Should say: in the marked backward rank 1 reduces fewer gradients than before, since it left a
layer unused.

From https://github.com/pytorch/pytorch/pull/170667
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.vision = nn.Linear(8, 8), nn.Linear(32, 8)

    def forward(self, text, image):
        return self.text(text) + (0 if image is None else self.vision(image))


dist.init_process_group("gloo")
model = fully_shard(Captioner(), mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
for step in range(12):
    image = None if step == 7 and dist.get_rank() == 1 else torch.randn(4, 32)
    model(torch.randn(4, 8), image).sum().backward()  # CULPRIT

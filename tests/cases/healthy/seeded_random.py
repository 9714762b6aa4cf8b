"""One rank. Nobody else draws from its seeded generators while it pauses."""

import random
import time

import torch

random.seed(0)
torch.manual_seed(0)
for batch in torch.utils.data.DataLoader(range(20), batch_size=2, shuffle=True):
    print(batch.tolist(), random.random(), torch.rand(1).item())
    time.sleep(0.2)
print("WHOLE")

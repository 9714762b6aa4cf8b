"""Should say: rank 0 alone runs the prepared model (marked), so its broadcast meets another one on
rank 1, whose error is only the effect.
"""

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader

accelerator = Accelerator(cpu=True)
network = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
model, loader = accelerator.prepare(
    network, DataLoader(torch.randn(64, 8), batch_size=4, shuffle=True)
)
for _epoch in range(3):
    model.train()
    for batch in loader:
        accelerator.backward(model(batch).sum())
    if accelerator.is_main_process:
        model.eval()
        with torch.no_grad():
            model(torch.randn(4, 8))  # CULPRIT

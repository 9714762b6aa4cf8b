"""Accelerate, with no configuration file and no `accelerate launch`."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator()

inputs = torch.arange(24.0).unsqueeze(1) / 24
layer = torch.nn.Linear(1, 1)
model, optimizer, loader = accelerator.prepare(
    layer,
    torch.optim.SGD(layer.parameters(), lr=0.5),
    DataLoader(TensorDataset(inputs, 3 * inputs), batch_size=2),
)
for x, y in loader:
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
    optimizer.step()
rank, size = accelerator.process_index, accelerator.num_processes
print(f"rank {rank} of {size}: weight {layer.weight.item():.4f}")
accelerator.end_training()

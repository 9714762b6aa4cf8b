"""Lightning's Fabric, with no num_nodes, devices or strategy."""

import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset

fabric = L.Fabric()
fabric.launch()

inputs = torch.arange(24.0).unsqueeze(1) / 24
loader = fabric.setup_dataloaders(DataLoader(TensorDataset(inputs, 3 * inputs), batch_size=2))
layer = torch.nn.Linear(1, 1)
model, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), lr=0.5))
for x, y in loader:
    optimizer.zero_grad()
    fabric.backward(torch.nn.functional.mse_loss(model(x), y))
    optimizer.step()
print(f"rank {fabric.global_rank} of {fabric.world_size}: weight {layer.weight.item():.4f}")

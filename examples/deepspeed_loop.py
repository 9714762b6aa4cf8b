"""DeepSpeed, without its launcher, a host file or mpi4py."""

import deepspeed
import torch
from torch.utils.data import TensorDataset

inputs = torch.arange(24.0).unsqueeze(1) / 24
layer = torch.nn.Linear(1, 1)
engine, _, loader, _ = deepspeed.initialize(
    model=layer,
    optimizer=torch.optim.SGD(layer.parameters(), lr=0.5),
    training_data=TensorDataset(inputs, 3 * inputs),
    config={"train_micro_batch_size_per_gpu": 2},
)
for x, y in loader:
    engine.backward(torch.nn.functional.mse_loss(engine(x.to(engine.device)), y.to(engine.device)))
    engine.step()
print(f"rank {engine.global_rank} of {engine.world_size}: weight {layer.weight.item():.4f}")

"""Lightning's Trainer, with no num_nodes, devices or strategy."""

import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset


class Regression(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        x, y = batch
        return torch.nn.functional.mse_loss(self.layer(x), y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)


x = torch.arange(24.0).unsqueeze(1) / 24
model = Regression()
trainer = L.Trainer(
    max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(model, DataLoader(TensorDataset(x, 3 * x), batch_size=2))
print(f"rank {trainer.global_rank} of {trainer.world_size}: weight {model.layer.weight.item():.4f}")

"""Should say: rank 0 alone is in an all-reduce started by the marked self.log; log on all ranks or
pass rank_zero_only=True.
"""

import lightning as L
import torch
from torch.utils.data import DataLoader


class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch):
        return self.layer(batch).pow(2).mean()

    def validation_step(self, batch):
        return self.layer(batch).mean()

    def on_validation_epoch_end(self):
        if self.trainer.is_global_zero:
            self.log("score", torch.tensor(0.5), sync_dist=True)  # CULPRIT

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


data = DataLoader(torch.randn(64, 8), batch_size=8)
trainer = L.Trainer(
    max_epochs=3,
    num_sanity_val_steps=0,
    enable_progress_bar=False,
    enable_model_summary=False,
    logger=False,
)
trainer.fit(Net(), data, data)

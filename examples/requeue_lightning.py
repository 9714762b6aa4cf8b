"""requeue_lightning.py FOLDER STEPS: Lightning saves at the signal of `--requeue` by itself."""

import sys
from pathlib import Path

import lightning as L
import torch

folder, steps = sys.argv[1], int(sys.argv[2])


class Regression(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def on_train_start(self):
        print(f"training from step {self.global_step}", flush=True)

    def training_step(self, x):
        return torch.nn.functional.mse_loss(self.layer(x), 3 * x)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = L.Trainer(
    max_steps=steps, default_root_dir=folder, logger=False, enable_progress_bar=False
)
has_saved = any(Path(folder).glob("hpc_ckpt_*.ckpt"))
data = torch.utils.data.DataLoader(torch.rand(4096, 1))
trainer.fit(Regression(), data, ckpt_path="hpc" if has_saved else None)

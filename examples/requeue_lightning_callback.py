"""requeue_lightning_callback.py FOLDER STEPS: Lightning saves between two steps, for `--requeue`.

Lightning's own handler saves wherever the signal finds a rank, which can deadlock several ranks.
"""

import signal
import sys
from pathlib import Path

import lightning as L
import torch

checkpoint, steps = Path(sys.argv[1], "last.ckpt"), int(sys.argv[2])
signals = []
signal.signal(signal.SIGUSR1, lambda number, _: signals.append(number))  # Lightning then sets none


class SaveWhenTold(L.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.strategy.reduce_boolean_decision(bool(signals), all=False):
            trainer.save_checkpoint(checkpoint)
            sys.exit()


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
    max_steps=steps,
    callbacks=[SaveWhenTold()],
    default_root_dir=checkpoint.parent,
    logger=False,
    enable_progress_bar=False,
)
data = torch.utils.data.DataLoader(torch.rand(4096, 1))
trainer.fit(Regression(), data, ckpt_path=checkpoint if checkpoint.exists() else None)

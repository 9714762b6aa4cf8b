"""preempted.py FOLDER: a Lightning job whose first run waits, after one epoch, to be pre-empted."""

import os
import sys
import time

import lightning as L
import torch
from record import record

folder = sys.argv[1]
is_first_run = "SLURM_RESTART_COUNT" not in os.environ
epochs = []


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        if is_first_run and self.current_epoch == 1:
            record(folder)
            deadline = time.monotonic() + 240
            while not self.trainer.received_sigterm and time.monotonic() < deadline:
                time.sleep(0.05)
            os._exit(0)
        epochs.append(self.current_epoch)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


trainer = L.Trainer(max_epochs=3, default_root_dir=folder, logger=False, enable_checkpointing=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 1)))
record(f"{folder}/again", epochs=sorted(set(epochs)), world_size=trainer.world_size)

"""Source: https://github.com/Lightning-AI/pytorch-lightning/issues/17725 (cause in pull 18567)

Right answer (model-labelled): steps get slower and slower, because rank 0's logger writes its
whole history at each flush. Fix: append. The line without the growth is partly. Lightning has
fixed its logger, so this one is a stand-in.
"""

import csv
import io
import sys
import time

import lightning as L
import torch
from lightning.pytorch.utilities import rank_zero_only

fixed = "--fixed" in sys.argv
steps = 400 if fixed else 240


class TableLogger(L.pytorch.loggers.Logger):
    name, version, rows = "table", 0, []

    @rank_zero_only
    def log_metrics(self, metrics, step):
        self.rows.append(metrics)
        if step % 2:
            rows = self.rows[-2:] if fixed else self.rows  # CULPRIT
            csv.DictWriter(io.StringIO(), list(metrics)).writerows(rows)
            time.sleep(0.0008 * len(rows))  # CULPRIT (the write)

    def log_hyperparams(self, params):
        pass


class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def on_train_start(self):
        self.start = time.monotonic()

    def training_step(self, batch):
        time.sleep(0.05)  # the GPU
        loss = self.layer(batch).square().mean()
        self.log("loss", loss)
        return loss

    def on_train_end(self):
        if self.global_rank == 0:
            print(f"RESULT {1000 * (time.monotonic() - self.start) / steps:.1f} ms a step")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = L.Trainer(
    max_steps=steps,
    logger=TableLogger(),
    log_every_n_steps=1,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Net(), torch.utils.data.DataLoader(torch.rand(400, 8), batch_size=4))

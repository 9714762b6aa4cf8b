"""Should say: rank 0 alone calls the marked save_checkpoint. Its barrier pairs with the next one of
rank 1, which then ends, so rank 0 fails only in the last barrier.

From https://github.com/alan-turing-institute/autocast/pull/386
"""

import lightning as L
from lightning.pytorch.demos.boring_classes import BoringModel

trainer = L.Trainer(max_steps=8, logger=False, enable_progress_bar=False, limit_val_batches=0)
trainer.fit(BoringModel())
if trainer.is_global_zero:
    trainer.save_checkpoint("final.ckpt")  # CULPRIT
trainer.strategy.barrier()

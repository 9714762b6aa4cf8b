"""Lightning's own demo models and data, through fit, validation, a checkpoint and a test."""

import tempfile

import lightning as L
import torch
from lightning.pytorch.demos import boring_classes as demos

L.seed_everything(0)
for model in (demos.BoringModel(), demos.ManualOptimBoringModel()):
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(
            default_root_dir=folder, max_epochs=2, logger=False, enable_progress_bar=False
        )
        trainer.fit(model, datamodule=demos.BoringDataModule())
        trainer.test(model, verbose=False)
    print(trainer.world_size, model.layer.weight.sum().item())
torch.distributed.destroy_process_group()
print("WHOLE")

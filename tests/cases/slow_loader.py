"""slow_loader.py FRAMEWORK WORKERS [STEPS]: each sample is read from slow storage."""

import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset

framework, workers = sys.argv[1], int(sys.argv[2])
steps = int(sys.argv[3]) if sys.argv[3:] else 25


class Samples(Dataset):
    def __len__(self):
        return 2 * steps

    def __getitem__(self, index):
        time.sleep(0.25)  # CULPRIT
        return {"features": torch.ones(8)}


class Model(torch.nn.Linear):
    def forward(self, features):
        return {"loss": super().forward(features).sum()}


def plain():
    torch.distributed.init_process_group("gloo")
    trained = torch.nn.parallel.DistributedDataParallel(model)
    sampler = torch.utils.data.DistributedSampler(Samples())
    for batch in DataLoader(Samples(), sampler=sampler, num_workers=workers):
        trained(**batch)["loss"].backward()


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch)

        def configure_optimizers(self):
            return optimizer

    trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(Module(), DataLoader(Samples(), num_workers=workers))


def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator()
    trained, loader = accelerator.prepare(model, DataLoader(Samples(), num_workers=workers))
    for batch in loader:
        accelerator.backward(trained(**batch)["loss"])


def transformers():
    from transformers import Trainer, TrainingArguments

    settings = TrainingArguments(
        "output",
        use_cpu=True,
        per_device_train_batch_size=1,
        num_train_epochs=1,
        dataloader_num_workers=workers,
        save_strategy="no",
        report_to=[],
    )
    Trainer(model, settings, train_dataset=Samples()).train()


model = Model(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
globals()[framework]()
torch.distributed.barrier()
torch.distributed.destroy_process_group()

"""The Hugging Face Trainer, on a model small enough to need no download."""

import tempfile

import torch
from transformers import Trainer, TrainingArguments


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def forward(self, x, labels):
        return {"loss": torch.nn.functional.mse_loss(self.layer(x), labels)}


data = [{"x": x, "labels": 3 * x} for x in torch.arange(24.0).unsqueeze(1) / 24]
model = Regression()
with tempfile.TemporaryDirectory() as folder:
    args = TrainingArguments(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=2,
        learning_rate=0.1,
        save_strategy="no",
        disable_tqdm=True,
    )
    Trainer(model, args, train_dataset=data).train()
print(f"rank {args.process_index} of {args.world_size}: weight {model.layer.weight.item():.4f}")

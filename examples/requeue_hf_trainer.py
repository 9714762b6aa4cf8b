"""requeue_hf_trainer.py FOLDER STEPS: a Trainer that saves when it is told to, for `--requeue`."""

import signal
import sys

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

folder, steps = sys.argv[1], int(sys.argv[2])
signals = []
for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda number, _: signals.append(number))


class SaveWhenTold(TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        print(f"training from step {state.global_step}", flush=True)

    def on_step_end(self, args, state, control, **_):
        count = torch.tensor(len(signals), device=args.device)
        if args.world_size > 1:
            torch.distributed.all_reduce(count)  # all ranks must stop in the same step
        if count.item():
            control.should_save = control.should_training_stop = True


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def forward(self, x, labels):
        return {"loss": torch.nn.functional.mse_loss(self.layer(x), labels)}


data = [{"x": x, "labels": 3 * x} for x in torch.rand(64, 1)]
use_cpu = not torch.cuda.is_available()
args = TrainingArguments(folder, max_steps=steps, use_cpu=use_cpu, disable_tqdm=True)
trainer = Trainer(Regression(), args, train_dataset=data, callbacks=[SaveWhenTold()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))

"""Source: https://github.com/huggingface/transformers/issues/32101

Right answer (model-labelled): the ranks wait for data, and the time goes into the collator
(tokenizer.pad on 4D masks), which the Trainer picks because it was given a tokenizer. The
dataset is innocent. Fix: a collator that only stacks.
The slow form's masks are nested lists: this version pads tensors and arrays quickly, and two
tries with those were not slow.
"""

import sys
import tempfile
import time

import numpy
import tokenizers
import torch
import transformers

fixed = "--fixed" in sys.argv
steps, LENGTH = (350 if fixed else 200), 256
workers = int(sys.argv[sys.argv.index("--workers") + 1]) if "--workers" in sys.argv else 0
mask = numpy.ones((1, LENGTH, LENGTH), "float32")
mask = mask if fixed else mask.tolist()


class Packed(torch.utils.data.Dataset):
    def __len__(self):
        return 10_000

    def __getitem__(self, number):
        return {"input_ids": [1] * LENGTH, "attention_mask": mask}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(2, 4)

    def forward(self, input_ids, attention_mask):
        time.sleep(0.05)  # the GPU
        return {"loss": self.table(input_ids).square().mean()}


words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "a": 1}, unk_token="a"))
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
with tempfile.TemporaryDirectory() as folder:
    options = transformers.TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=8,
        report_to=[],
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
        dataloader_num_workers=workers,
    )
    trainer = transformers.Trainer(
        Net(), options, train_dataset=Packed(), processing_class=None if fixed else tokenizer
    )
    seconds = trainer.train().metrics["train_runtime"]  # CULPRIT
if trainer.is_world_process_zero():
    print(f"RESULT {1000 * seconds / steps:.1f} ms a step")

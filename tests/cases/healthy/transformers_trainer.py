"""The Transformers Trainer trains and evaluates its own GPT-2, small and with random weights."""

import torch
import transformers

transformers.set_seed(0)
config = transformers.GPT2Config(
    vocab_size=32, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
)
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (64, 8))]
arguments = transformers.TrainingArguments(
    "out", use_cpu=True, eval_strategy="epoch", save_strategy="no", disable_tqdm=True, report_to=[]
)
model = transformers.GPT2LMHeadModel(config)
trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
trainer.remove_callback(transformers.PrinterCallback)  # it prints how long things took
print(arguments.world_size, trainer.train().training_loss)
if trainer.is_world_process_zero():
    torch.save(model.state_dict(), "weights.pt")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
print("WHOLE")

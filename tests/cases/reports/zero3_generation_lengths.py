"""Should say: rank 1 left the loop of the marked forward after fewer tokens, so ZeRO-3's gathers no
longer pair up.

From https://github.com/deepspeedai/DeepSpeed/issues/8262
"""

import deepspeed
import torch

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it takes a minute to compile
network = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, 8))
zero = {"stage": 3, "stage3_param_persistence_threshold": 0}
engine, *_ = deepspeed.initialize(
    model=network,
    optimizer=torch.optim.Adam(network.parameters()),
    config={"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero},
)
engine.eval()
for prompt in range(6):
    tokens = torch.ones(1, 8)
    with torch.no_grad():
        for position in range(6):
            tokens = engine(tokens)  # CULPRIT
            if prompt == 4 and position == 2 and engine.global_rank == 1:
                break  # the end-of-text token
    torch.distributed.barrier()

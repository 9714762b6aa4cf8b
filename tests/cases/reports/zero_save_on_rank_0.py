"""Should say: rank 0 alone calls the marked save_checkpoint, which holds collectives; call it on
every rank.

From https://github.com/deepspeedai/DeepSpeed/issues/2993
"""

import deepspeed
import torch

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it takes a minute to compile
network = torch.nn.Linear(8, 2)
engine, *_ = deepspeed.initialize(
    model=network,
    optimizer=torch.optim.Adam(network.parameters()),
    config={"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": 2}},
)
for step in range(20):
    engine.backward(engine(torch.randn(4, 8)).sum())
    engine.step()
    if step == 9 and engine.global_rank == 0:
        engine.save_checkpoint("saved")  # CULPRIT

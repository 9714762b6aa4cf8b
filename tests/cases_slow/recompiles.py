"""Source: https://github.com/pytorch/pytorch/issues/105279

Right answer (model-labelled): most of the time is torch.compile compiling again for each new
length, as the loop over time is unrolled. Fix: pad to one length. (The backend is aot_eager,
and the recompile limit is raised.)
"""

import random
import sys
import time

import torch
import torch.distributed as dist

fixed = "--fixed" in sys.argv
steps = 350 if fixed else 150
dist.init_process_group("gloo")
torch._dynamo.config.recompile_limit = 64


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.Linear(8, 8)

    def forward(self, sequence):
        state = torch.zeros(4, 8)
        for t in range(sequence.shape[0]):
            state = torch.tanh(self.cell(state + sequence[t]))
        return state.square().mean()


lengths = random.Random(0)
data = [torch.rand(16 if fixed else lengths.randint(4, 28), 4, 8) for _ in range(steps)]
model = torch.nn.parallel.DistributedDataParallel(
    torch.compile(Recurrent(), backend="aot_eager", dynamic=True)
)
model(data[0]).backward()
start = time.monotonic()
for sequence in torch.utils.data.DataLoader(data, batch_size=None):
    loss = model(sequence)  # CULPRIT
    loss.backward()
    time.sleep(0.05)  # the GPU
if dist.get_rank() == 0:
    print(f"RESULT {1000 * (time.monotonic() - start) / steps:.1f} ms a step")
dist.destroy_process_group()

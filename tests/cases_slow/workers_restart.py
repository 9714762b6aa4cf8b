"""Source: https://github.com/visionml/pytracking/issues/374

Right answer (model-labelled): about 40% of the time is a pause at each epoch's start, when new
workers open the datasets again. Fix: persistent_workers=True (or longer epochs). More workers
would not help.
"""

import sys
import time

import torch
import torch.distributed as dist

fixed = "--fixed" in sys.argv
workers = int(sys.argv[sys.argv.index("--workers") + 1]) if "--workers" in sys.argv else 1
dist.init_process_group("gloo")


class Clips(torch.utils.data.Dataset):
    index = None

    def __len__(self):
        return 160

    def __getitem__(self, number):
        if self.index is None:
            time.sleep(1.4)  # CULPRIT (opens the datasets, once in each new worker)
            self.index = {}
        return torch.rand(8)


loader = torch.utils.data.DataLoader(
    Clips(), batch_size=4, num_workers=workers, persistent_workers=fixed
)  # CULPRIT
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
start, steps = time.monotonic(), 0
for _ in range(10 if fixed else 7):
    for batch in loader:
        model(batch).sum().backward()
        time.sleep(0.05)  # the GPU
        steps += 1
if dist.get_rank() == 0:
    print(f"RESULT {1000 * (time.monotonic() - start) / steps:.1f} ms a step")
dist.destroy_process_group()

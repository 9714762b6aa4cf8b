"""Source: https://github.com/horovod/horovod/issues/824 (Horovod there)

Right answer (model-labelled): the ranks wait for data, and the workers wait for the file system
in read_file. Fix: copy the data to a local disk. The share is modelled as saturated (one read
at a time), so more workers do not help.
"""

import fcntl
import sys
import time

import torch
import torch.distributed as dist

fixed = "--fixed" in sys.argv
workers = int(sys.argv[sys.argv.index("--workers") + 1]) if "--workers" in sys.argv else 2
steps = 420 if fixed else 190
dist.init_process_group("gloo")


def read_file(number):
    if fixed:
        time.sleep(0.001)
        return
    with open(__file__) as link:
        fcntl.flock(link, fcntl.LOCK_EX)  # CULPRIT
        time.sleep(0.015)  # CULPRIT


class Pictures(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * steps

    def __getitem__(self, number):
        read_file(number)
        return torch.rand(8)


model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
start = time.monotonic()
for batch in torch.utils.data.DataLoader(Pictures(), batch_size=4, num_workers=workers):
    model(batch).sum().backward()
    time.sleep(0.05)  # the GPU
if dist.get_rank() == 0:
    print(f"RESULT {1000 * (time.monotonic() - start) / steps:.1f} ms a step")
dist.destroy_process_group()

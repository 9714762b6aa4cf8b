"""Source: https://github.com/zylo117/Yet-Another-EfficientDet-Pytorch/pull/256 (also Hy2DL issue
48)

Right answer (model-labelled): NumPy's BLAS runs many threads in each loader worker, far more
than there are CPUs. Fix: one thread. More workers would not help. The count is forced to 4, as
two cores would not give a big node's default.
"""

import sys
import time

import numpy
import threadpoolctl
import torch
import torch.distributed as dist

fixed = "--fixed" in sys.argv
workers = int(sys.argv[sys.argv.index("--workers") + 1]) if "--workers" in sys.argv else 1
steps = 400 if fixed else 100
dist.init_process_group("gloo")


def set_up(worker):
    threadpoolctl.threadpool_limits(1 if fixed else 4, "blas")  # CULPRIT


class Warped(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * steps

    def __getitem__(self, number):
        image = numpy.ones((200, 200))
        warped = image @ image  # CULPRIT (where the threads fight)
        return torch.tensor(warped[0, :8], dtype=torch.float32)


model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
start = time.monotonic()
for batch in torch.utils.data.DataLoader(
    Warped(), batch_size=4, num_workers=workers, worker_init_fn=set_up
):
    model(batch).sum().backward()
    time.sleep(0.05)  # the GPU
if dist.get_rank() == 0:
    print(f"RESULT {1000 * (time.monotonic() - start) / steps:.1f} ms a step")
dist.destroy_process_group()

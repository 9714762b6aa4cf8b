"""Should say: at the marked all-reduce rank 1 gives float64, where both had given float32.

From https://github.com/modelscope/ms-swift/pull/9551
"""

import numpy as np
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
correct = 0.0
for step in range(20):
    if step == 8 and dist.get_rank() == 1:
        correct += np.all(np.ones(3))  # which makes it NumPy's float64
    dist.all_reduce(torch.tensor([correct, step]))  # CULPRIT

"""Should say: rank 0 waits at the marked line for a child, whose stderr is a pipe that nobody
reads.

From https://github.com/dgrauet/ltx-2-mlx/issues/92, where the child is ffmpeg and there is one
process.
"""

import subprocess
import sys

import torch
import torch.distributed as dist

ENCODER = "import sys; sys.stderr.write('deprecated pixel format ' * 100_000)"


def save_video():
    encoder = subprocess.Popen([sys.executable, "-c", ENCODER], stderr=subprocess.PIPE)
    encoder.wait()  # CULPRIT


dist.init_process_group("gloo")
for step in range(20):
    dist.all_reduce(torch.ones(8))
    if step == 9 and dist.get_rank() == 0:
        save_video()

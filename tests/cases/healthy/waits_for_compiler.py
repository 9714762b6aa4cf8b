"""Each rank waits for 6 s on one line, for a child that computes, as a compiler does."""

import subprocess
import sys

import torch.distributed as dist

COMPILER = """
import time
end = time.monotonic() + 6
while time.monotonic() < end:
    sum(range(1_000_000))
    time.sleep(0.035)
"""

dist.init_process_group("gloo")
dist.barrier()
subprocess.run([sys.executable, "-c", COMPILER], check=True)
dist.barrier()
dist.destroy_process_group()
print("WHOLE")

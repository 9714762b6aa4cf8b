"""Source: https://github.com/karpathy/nanochat/pull/832

Right answer (model-labelled): half of each step is a plain generator that reads and tokenises
while the GPU idles. Fix: prefetch.
"""

import queue
import sys
import threading
import time

import torch
import torch.distributed as dist

fixed = "--fixed" in sys.argv
steps = 420 if fixed else 240
dist.init_process_group("gloo")


def packed_rows():
    while True:
        time.sleep(0.045)  # CULPRIT (reads, tokenises and packs)
        yield torch.rand(4, 8)


def ahead(rows):
    ready = queue.Queue(2)
    threading.Thread(target=lambda: [ready.put(row) for row in rows], daemon=True).start()
    return iter(ready.get, None)


stream = ahead(packed_rows()) if fixed else packed_rows()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
start = time.monotonic()
for _ in range(steps):
    batch = next(stream)  # CULPRIT
    model(batch).sum().backward()
    time.sleep(0.05)  # the GPU
if dist.get_rank() == 0:
    print(f"RESULT {1000 * (time.monotonic() - start) / steps:.1f} ms a step")
dist.destroy_process_group()

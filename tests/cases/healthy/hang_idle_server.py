"""One rank. It trains while the inference server that it has started, of two processes, idles.

With `numpy`, its work is nothing that the hook counts as progress.
"""

import multiprocessing
import sys
import tempfile
import time

import torch
import torch.distributed as dist


def server(rank, file, requests, ready):
    dist.init_process_group("gloo", init_method=f"file://{file}", rank=rank, world_size=2)
    ready.set()
    if rank == 0:
        requests.get()
    dist.broadcast(torch.zeros(1), 0)
    dist.destroy_process_group()


requests, ready = multiprocessing.Queue(), multiprocessing.Event()
with tempfile.TemporaryDirectory() as folder:
    shared = f"{folder}/store", requests, ready
    workers = [multiprocessing.Process(target=server, args=(rank, *shared)) for rank in (0, 1)]
    for worker in workers:
        worker.start()
    ready.wait()
    for _ in range(80) if "numpy" in sys.argv else torch.utils.data.DataLoader(range(80)):
        end = time.monotonic() + 0.1
        while "numpy" in sys.argv and time.monotonic() < end:
            pass
        time.sleep(max(end - time.monotonic(), 0))
    requests.put("generate")
    for worker in workers:
        worker.join()
print("WHOLE")

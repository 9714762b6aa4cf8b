"""One rank. An installed package's signal handler raises, often while the hook's code runs."""

import os
import signal
import sys
import tempfile

import torch
import torch.distributed as dist

HANDLER = """
fired = []
def handler(*_):
    fired.append(1)
    raise RuntimeError("preempted")
"""
with tempfile.TemporaryDirectory() as top:
    os.mkdir(f"{top}/site-packages")
    with open(f"{top}/site-packages/trainer.py", "w") as file:
        file.write(HANDLER)
    sys.path.append(f"{top}/site-packages")
    import trainer

dist.init_process_group("gloo")
signal.signal(signal.SIGALRM, trainer.handler)
x, lost = torch.ones(1), 0
next(iter(torch.utils.data.DataLoader([0])))  # torch swallows exceptions in its own late imports
for n in range(200):
    batches = iter(torch.utils.data.DataLoader(range(10**9)))
    trainer.fired.clear()
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0003 + n * 3e-6)
        while not trainer.fired:
            dist.all_reduce(x) if n % 2 else next(batches)
        lost += 1
    except Exception:
        pass
print(f"{lost} exceptions were lost" if lost else "WHOLE")
dist.destroy_process_group()

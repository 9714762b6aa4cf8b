"""saver.py FOLDER MANNER RUNS: a rank that waits to be told to save, in all but its last run."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

folder, manner, runs = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
run, rank = int(os.environ.get("SLURM_RESTART_COUNT", 0)), os.environ["RANK"]
print(f"run {run} of rank {rank}", flush=True)
if run == runs - 1:
    sys.exit()

got = []
if manner != "rewrites":
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM):
        signal.signal(number, lambda number, _: got.append(signal.Signals(number).name))
worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE)  # any of those signals would end it
(folder / f"ready-{run}-{rank}").touch()
while manner == "rewrites":  # in place, and the ranks at the same times, as in a real job
    time.sleep(1 - time.time() % 1)
    with open(folder / f"saved-{run}-{rank}", "w", buffering=1) as file:
        print("begun", end=" ", file=file, flush=True)
        time.sleep(0.6)
        file.write("whole")
while not got:
    time.sleep(0.02)
if manner == "raises" and rank == "1":
    raise OSError("the disk is full")
time.sleep({"slow": 600, "takes-a-while": 4}.get(manner, 0.3))
(folder / f"saved-{run}-{rank}").write_text(f"{' '.join(got)}, worker {worker.poll()}")
worker.communicate()

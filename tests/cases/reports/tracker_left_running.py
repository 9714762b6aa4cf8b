"""Should say: the script has ended, and rank 0 waits at exit for a child process that is never told
to finish. Rank 1 is done.

From https://github.com/facebookresearch/fairseq/issues/4619
"""

import multiprocessing

import torch
import torch.distributed as dist


def track(records):
    while True:
        records.get()  # CULPRIT


dist.init_process_group("gloo")
forked = multiprocessing.get_context("fork")
records = forked.Queue()
if dist.get_rank() == 0:
    forked.Process(target=track, args=(records,)).start()  # CULPRIT
for _ in range(20):
    dist.all_reduce(torch.ones(8))
dist.destroy_process_group()

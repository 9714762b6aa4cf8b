"""Source: https://github.com/hiyouga/LlamaFactory/pull/7530

Right answer (model-labelled): the ranks wait for data, as the stream has one shard and so only one
of four workers reads. Fix: more shards. More workers would not help.
"""

import time

import torch
from rig import FIXED, Job, option

job = Job(0.15)
shards = option("--shards", 4 if FIXED else 1)


class Videos(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        for _ in range(worker.id, shards, worker.num_workers):
            for _ in range(job.steps // shards):
                time.sleep(0.15)  # CULPRIT
                yield torch.zeros(8, 64)


workers = option("--workers", 4)
for batch in torch.utils.data.DataLoader(Videos(), None, num_workers=workers, pin_memory=True):
    with job.step():
        job.train(batch)
job.finish()

"""Source: https://github.com/awslabs/gluonts/issues/1928

Right answer (model-labelled): the ranks wait for the validation loader, which has no workers. The
training loader has two, and is innocent. Fix: workers for validation.
"""

import time

import torch
from rig import FIXED, Job, gpu, option


class Series(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, _):
        time.sleep(0.06)  # CULPRIT
        return torch.zeros(8, 64)


job = Job()
workers = option("--workers", 3 if FIXED else 0)
training = job.batches(30, num_workers=2, persistent_workers=True)
validation = torch.utils.data.DataLoader(
    Series(), None, num_workers=workers, persistent_workers=workers > 0, pin_memory=True
)
for _ in range(5):
    for batch in training:
        with job.step():
            job.train(batch)
    for batch in validation:
        gpu(0.02)
        batch.to(job.device).sum().item()
job.finish()

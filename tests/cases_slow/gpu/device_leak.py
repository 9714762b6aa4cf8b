"""Right answer (model-labelled): GPU memory grows steadily, as each step's output is kept.

With --fixed they go into a cache that is full after a third of the run.
"""

import torch
from rig import FIXED, Job

job = Job()
outputs = []
for batch in job.batches():
    with job.step():
        job.train(batch)
        if not FIXED or len(outputs) < job.steps / 3:
            outputs.append(torch.empty(1 << 18, device=job.device))
job.finish()

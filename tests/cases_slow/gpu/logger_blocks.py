"""Source: https://github.com/wandb/wandb/issues/8666

Right answer (model-labelled): rank 0's logging call blocks for stretches of steps, which halves
their speed, and rank 1 waits for it. Fix: log less often. A sleep stands in for the logger.
"""

import time

from rig import FIXED, RANK, Job


def log(metrics, step):
    time.sleep(0.07 if step % 40 < 25 else 0.001)  # CULPRIT


job = Job(0.1)
for step, batch in enumerate(job.batches()):
    with job.step():
        loss = job.train(batch)
        if RANK == 0 and (not FIXED or step % 50 == 0):
            log({"loss": loss.item()}, step)  # CULPRIT
job.finish()

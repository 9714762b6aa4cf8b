"""Source: https://github.com/erfanzar/EasyDeL/pull/100 (JAX there)

Right answer (model-labelled): steps get slower and slower, as each one sums the list of all earlier
losses. Fix: keep a running sum. Each step adds 75 entries, so that the growth shows within seconds.
"""

from rig import FIXED, Job

job = Job(0.09)
losses = []
for batch in job.batches():
    with job.step():
        losses += [job.train(batch)] * 75
        if FIXED:
            losses = [sum(losses)]
        mean = sum(losses) / len(losses)  # CULPRIT
        mean.item()
job.finish()

"""Source: https://github.com/huggingface/peft/pull/2894

Right answer (model-labelled): the loop calls gc.collect() after each step, and the GPU idles
meanwhile. Fix: remove it.
"""

import gc

from rig import FIXED, Job

job = Job(0.16)
for batch in job.batches():
    with job.step():
        job.train(batch).item()
        if not FIXED:
            gc.collect()  # CULPRIT
job.finish()

"""Source: https://github.com/facebookresearch/detr/issues/562

Right answer (model-labelled): the GPU idles while the host solves the assignment. The report blames
.cpu(), which only waits for the forward pass and is innocent. Fix: match on the device.
A sort stands in for the solver.
"""

import numpy
from rig import FIXED, Job, gpu

costs = numpy.random.default_rng(0).random((16, 300, 100))


def match(output):
    if FIXED:
        return gpu(0.003)
    output.detach().cpu()
    return [numpy.argsort(cost, axis=None, kind="stable") for cost in costs]  # CULPRIT


job = Job(0.11)
for batch in job.batches():
    with job.step():
        output = job.forward(batch)
        match(output)
        output.mean().backward()
        job.update()
job.finish()

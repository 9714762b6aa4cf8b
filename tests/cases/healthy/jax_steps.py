"""JAX ranks gather for 6 s."""

import time

import numpy as np
from jax.experimental import multihost_utils

import rankbind.jax

rankbind.jax.initialize()
for step in range(60):
    gathered = multihost_utils.process_allgather(np.full(4, step))
    time.sleep(0.1)
print(gathered.sum(), "WHOLE")

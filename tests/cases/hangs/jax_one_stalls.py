"""Should say: rank 1 sleeps at the marked line while rank 0 waits in a collective."""

import time

import jax
import numpy as np
from jax.experimental import multihost_utils

import rankbind.jax

rankbind.jax.initialize()
for step in range(10):
    if step == 5 and jax.process_index() == 1:
        time.sleep(3600)  # CULPRIT
    multihost_utils.process_allgather(np.ones(4))

"""mpi4py ranks reduce for 6 s, from one line and with little CPU."""

import time

from mpi4py import MPI

for step in range(60):
    total = MPI.COMM_WORLD.allreduce(step)
    time.sleep(0.1)
print(total, "WHOLE")

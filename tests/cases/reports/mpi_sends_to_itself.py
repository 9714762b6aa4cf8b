"""Should say: rank 0 is in the marked send, to itself, while rank 1 waits for its share.

From https://github.com/Chengcheng-Xiao/mpiPyMC/issues/2
"""

from mpi4py import MPI

world = MPI.COMM_WORLD
world.barrier()
if world.rank == 0:
    for worker in range(world.size):
        world.send(bytes(1 << 20), dest=worker)  # CULPRIT
share = world.recv(source=0)

"""Should say: rank 0 raised ValueError at the marked line. It never exits, since MPI_Finalize waits
for rank 1, which waits in bcast.

From https://github.com/mphowardlab/relentless/issues/221
"""

from mpi4py import MPI


def pack(fraction):
    if fraction > 0.64:
        raise ValueError("the particles do not fit")  # CULPRIT
    return [fraction] * 8


world = MPI.COMM_WORLD
for fraction in (0.2, 0.4, 0.6, 0.8):
    positions = world.bcast(pack(fraction) if world.rank == 0 else None)

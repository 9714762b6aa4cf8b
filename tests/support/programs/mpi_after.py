"""mpi_after.py FOLDER prefix|init-first|mpi-first: MPI must work beside rankbind."""

import os
import sys

from record import record

import rankbind

folder, order = sys.argv[1:]
if order == "init-first":
    rankbind.init()

from mpi4py import MPI  # noqa: E402

me, world = rankbind.init(), MPI.COMM_WORLD
assert (world.Get_rank(), world.Get_size()) == (me.rank, me.world_size)
assert world.allreduce(1) == int(os.environ["WORLD_SIZE"])
record(folder)

"""torch.distributed and MPI in one program, as Transformer Engine and oneCCL may need."""

import torch

import rankbind.torch

me = rankbind.torch.init_process_group(mpi=True)

from mpi4py import MPI  # noqa: E402  (already initialised, after the binding)

total = torch.ones(1, device=rankbind.torch.device())
torch.distributed.all_reduce(total)
print(f"rank {me.rank}: torch counts {total.item():.0f}, MPI {MPI.COMM_WORLD.allreduce(1)}")
torch.distributed.destroy_process_group()

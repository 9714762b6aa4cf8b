"""Importing this makes `init_process_group("nccl")` work on CPUs, with NCCL's manners.

- A call returns at once, and runs later on one stream, behind the calls of all groups.
- Python blocks at `.item()`, `float()` or `bool()` of any tensor, a barrier, or `synchronize()`.
- A communicator is set up at its first use, which blocks and leaves no entry.
- The flight recorder counts and records as ProcessGroupNCCL's does.
- A wrong call hangs, and so does a call with a rank that has ended.
- `destroy_process_group` waits for the other ranks.
- A watchdog aborts the process at the group's timeout, or after `plant_cuda_error(text)`.
- A `torch.cuda.CUDAGraph` replays calls without a trace. A dump that queries an event spoils its
  capture. Use `capture_begin` and `capture_end`, as `torch.cuda.graph` needs a real stream.

| Variable                      | Effect                                                       |
| NCCL_LIKE_NETWORK             | A rank that has ended gives the others ncclRemoteError       |
| NCCL_LIKE_MISMATCH_FINISHES   | A wrong call finishes, and leaves the tensors as they were   |
| NCCL_LIKE_SPIN                | A blocked rank burns its CPU, as CUDA's default is           |

Unlike on a GPU, arithmetic does not queue on the stream: a result is right only after blocking.
torch reads sizes and objects straight from integer tensors, so a wait for those does block.
All ranks must be on one host. `support.nccl.variables()` builds the C++ part.
"""

from datetime import timedelta
from types import SimpleNamespace

import torch
from torch.distributed import distributed_c10d

# isort: split
import _nccl_like
from _nccl_like import Graph, ProcessGroupNCCL, plant_cuda_error, synchronize

__all__ = ["plant_cuda_error", "synchronize"]

ProcessGroupNCCL.Options = SimpleNamespace
for name in ("ProcessGroupNCCL", "_dump_nccl_trace", "_dump_nccl_trace_json"):
    setattr(torch._C._distributed_c10d, name, getattr(_nccl_like, name))
distributed_c10d.ProcessGroupNCCL = ProcessGroupNCCL
distributed_c10d._NCCL_AVAILABLE = True
distributed_c10d.default_pg_nccl_timeout = timedelta(minutes=10)
distributed_c10d.Backend.backend_capability["nccl"] = ["cpu"]


def _new_graph(kind, keep_graph=False):
    graph = object.__new__(kind)
    graph.own = Graph()
    return graph


# In a torch without CUDA, CUDAGraph's base class is a placeholder whose methods can be replaced.
base = torch._C._CUDAGraph
base.__new__, base.__init__ = _new_graph, lambda graph, keep_graph=False: None
base.capture_begin = lambda graph, **options: graph.own.capture_begin()
base.capture_end = lambda graph: graph.own.capture_end()
base.replay = lambda graph: graph.own.replay()

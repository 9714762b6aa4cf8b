"""The host that tests/gpu runs on: real GPUs if this Python's torch has any, else emulated ones.

Nothing here needs pytest, so that `make test-gpu` has nothing to install.
"""

import functools
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rankbind.machine.vendors import MASKS

from . import local, simgpu

RANKS = 3  # the fewest that have a majority
# The scheduler's devices, and where the runtime's libraries are. Read before tests clear them.
_KEPT = (*MASKS, "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH", "NCCL_DEBUG", "TORCH_DIST_USE_NCCL2")
_VARIABLES = {name: os.environ[name] for name in _KEPT if name in os.environ}
_OVER_LOOPBACK = {
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NVLS_ENABLE": 0,
    "NCCL_MNNVL_ENABLE": 0,
}
# NCCL lets two ranks share a GPU only if it believes that they are on different hosts.
_AS_SEPARATE_HOSTS = ("sh", "-c", 'NCCL_HOSTID=host$RANK exec "$@"', "sh")
_SCRATCH = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class Host:
    gpus: int
    python: str
    variables: dict
    prefix: tuple = ()

    @property
    def is_emulated(self):
        return bool(self.prefix)

    def program(self, name, *arguments):
        """The command for one of support/programs."""
        return [self.python, *local.program(name, *arguments)[1:]]

    def rankbind(self, *arguments, **variables):
        env = {**self.variables, "BACKEND": "nccl", **variables}
        return local.run(*self.prefix, local.RANKBIND, *arguments, env=env)

    def run_ranks(self, flags, command, ranks=RANKS, **variables):
        """The ranks share GPUs if there are too few."""
        if self.gpus < ranks:
            command, variables = [*_AS_SEPARATE_HOSTS, *command], _OVER_LOOPBACK | variables
        return self.rankbind("run", "--per-node", ranks, *flags, *command, **variables)


def new_folder():
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name))


@functools.cache
def host():
    if count := _real_gpus():
        return Host(count, sys.executable, _VARIABLES)
    assert not os.environ.get("REQUIRE_GPU"), f"the torch of {sys.executable} can use no GPU"
    # Each GPU is next to the other one's CPUs, so dividing the CPUs in order would be wrong.
    prefix = simgpu.prefix(SIMGPU_DEVICES=2, SIMGPU_NUMA="1,0", SIMGPU_GFLOPS=50_000)
    return Host(2, simgpu.python(), {"PYTHONPATH": local.PROJECT / "src"}, tuple(prefix))


def _real_gpus():
    """Asked of torch, so that rankbind cannot hide a miss."""
    count = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0)"
    result = local.run(sys.executable, "-c", count, env=_VARIABLES)
    return 0 if result.returncode else int(result.stdout.split()[-1])

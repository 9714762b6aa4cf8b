"""The host that tests/gpu runs on: real devices if torch has any, else stand-ins and gloo.

With real devices nothing here needs pytest, so that `make test-gpu` has nothing to install.
"""

import functools
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rankbind.machine.vendors import MASKS

from . import local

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
# NCCL refuses two ranks on one device only if it takes them for one host's.
_AS_HOSTS_OF_THEIR_OWN = ("sh", "-c", 'NCCL_HOSTID=host$RANK exec "$@"', "sh")
_SCRATCH = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class Host:
    gpus: int
    backend: str
    variables: dict
    prefix: tuple = ()

    def rankbind(self, *arguments, **variables):
        env = {**self.variables, "BACKEND": self.backend, **variables}
        return local.run(*self.prefix, local.RANKBIND, *arguments, env=env)

    def run_ranks(self, flags, command):
        """RANKS ranks, which share devices if there are fewer."""
        wrapper, variables = (), {}
        if self.gpus < RANKS:
            wrapper, variables = _AS_HOSTS_OF_THEIR_OWN, _OVER_LOOPBACK
        return self.rankbind("run", "--per-node", RANKS, *flags, *wrapper, *command, **variables)


def new_folder():
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name))


@functools.cache
def host(stand_ins):
    """`stand_ins` is the number of GPUs to pretend, should there be no real one."""
    if count := _real_gpus():
        return Host(count, "nccl", _VARIABLES)
    assert not os.environ.get("REQUIRE_GPU"), f"the torch of {sys.executable} can use no GPU"
    from . import needs, runtimes, sick_gpus

    needs.need_modules("torch")
    folder = new_folder()
    gpus = sick_gpus.SickGpus(folder, stand_ins)
    variables = gpus.variables | runtimes.build(folder) | {"FAKE_DEVICES": ",".join(gpus.addresses)}
    return Host(stand_ins, "gloo", variables, tuple(gpus.prefix()))


@functools.cache
def _real_gpus():
    """Asked of torch, so that rankbind cannot hide a miss."""
    count = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0)"
    result = local.run(sys.executable, "-c", count, env=_VARIABLES)
    return 0 if result.returncode else int(result.stdout.split()[-1])

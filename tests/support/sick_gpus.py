"""A host with NVIDIA GPUs that a test can break while a job runs, through the NVML stand-in.

gpus = SickGpus(tmp_path)
job = local.start(*gpus.prefix(), RANKBIND, "run", "--watch", ..., env=gpus.variables)
gpus.wait_for_baseline(1)
gpus.inject(1, "xid", 79)
"""

from . import live, local, machines
from .machines import Gpu, regular


class SickGpus:
    def __init__(self, folder, count=2):
        gpus = [Gpu("nvidia", 0) for _ in range(count)]
        self.root = folder / "machine"
        machines.write(self.root, regular(1, 1, 2, gpus=gpus))
        self.addresses = [gpu.pci for gpu in gpus]
        self._buses = [address.split(":")[1] for address in self.addresses]
        self._faults = folder / "gpu-faults"
        self._faults.touch()
        self.variables = {
            "LD_LIBRARY_PATH": live.nvml_library(folder),
            "STAND_IN_GPUS": ",".join(self._buses),
            "STAND_IN_FAULTS": str(self._faults),
        }

    def prefix(self):
        """For a command that is to find these GPUs on its host."""
        return live.with_devices(self.root)

    def wait_for_baseline(self, gpu):
        """What is injected before some monitor has looked at the GPU is not new to it."""
        mark = f"{self._buses[gpu]} registered"
        local.wait_until(lambda: mark in self._faults.read_text(), f"a baseline of GPU {gpu}")

    def inject(self, gpu, kind, number=1):
        """An `xid` is an event, and so is `xid-in-3`, which is of MIG instance 3.

        The other kinds hold until they are set to 0: `field-270` (one of NVML's numbered fields),
        `status` (of every call; 15 is a lost GPU), `ecc` (the count of uncorrected errors),
        `remapped`, `remap-failed`, `clocks` (a mask of reasons), `no-events`, `hang`, `crash`.
        """
        with self._faults.open("a") as file:
            file.write(f"{self._buses[gpu]} {kind} {number}\n")

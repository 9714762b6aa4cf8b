"""Many shell scenarios in one boot of the NUMA VM.

The guest has two cores of two threads on each of nodes 0 to 3: node N has CPUs 4N to 4N+3.
"""

import os
import sys
from dataclasses import dataclass

from . import local, machines
from .cluster import LAB
from .needs import PROJECT, need, need_programs

GPU_NODES = [3, 1, 0, 2]


@dataclass
class Result:
    files: dict

    def ranks(self, key):
        """One line of each rank's file."""
        assert self.files["status"] == "0", self.files["stderr"]
        texts = [self.files[name] for name in sorted(self.files) if name.isdigit()]
        lines = [line for text in texts for line in text.splitlines() if line.startswith(f"{key}:")]
        return [line.partition(":")[2].strip() for line in lines]

    @property
    def cpus(self):
        return [[int(cpu) for cpu in text.split()] for text in self.ranks("physcpubind")]

    @property
    def pages(self):
        """For each rank, its pages by node."""
        counts = (
            [word[1:].split("=") for word in line.split() if word[0] == "N"]
            for line in self.ranks("pages")
        )
        return [{int(node): int(count) for node, count in rank} for rank in counts]


def boot(folder, script):
    """The results of the script's scenarios, by name."""
    need_programs("qemu-system-x86_64", "busybox", "cpio", "numactl", "mpirun.openmpi", "apt-get")
    need(os.uname().machine == "x86_64", "the VM runs this machine's programs, so needs x86-64")
    need((LAB / "ompi5").exists(), "Open MPI 5 is not installed (see tests/lab/install)")
    for position in range(4):
        gpu = machines.Gpu("nvidia", 0, f"0000:{2 * position + 2}3:00.0", number=3 - position)
        machines.write_nvidia(folder, gpu, position)
    settings = {"python": sys.executable, "programs": local.PROGRAMS, "lab": LAB, "overlay": folder}
    guest = ["env", *(f"{name}={value}" for name, value in settings.items()), "sh", script]
    command = [sys.executable, PROJECT / "tests/lab/numa_vm.py", "--cores", 2, "--timeout", 1500]
    process = local.start(*command, "--", *guest, cwd=folder)
    results = {}
    for block in ("\n" + local.succeeded(local.finish(process, 1600)).stdout).split("\n@@ ")[1:]:
        head, _, text = block.partition("\n")
        name, file = head.split()
        results.setdefault(name, Result({})).files[file] = text.strip()
    return results

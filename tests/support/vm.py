"""Many shell scenarios in one boot of the NUMA VM.

The guest has two cores of two threads on each of nodes 0 to 3: node N has CPUs 4N to 4N+3.
"""

import os
import shlex
import sys
from dataclasses import dataclass

from . import local, machines
from .cluster import LAB
from .needs import PROJECT, need, need_programs

GPU_NODES = [3, 1, 0, 2]
_PRELUDE = """
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
python={python}; programs={programs}; ompi4=mpirun.openmpi; ompi5={lab}/ompi5/bin/mpirun
probe="$programs/vm_probe.sh ."; pages="$python -S $programs/vm_pages.py ."

driver() {{ # the VM's GPUs have no driver, so overlay its files; minors run against PCI order
    mount -t tmpfs driver /proc/driver; cp -r {overlay}/proc/driver/nvidia /proc/driver/
    i=0; for minor in 3 5 7 9; do mknod /dev/nvidia$i c 1 $minor; i=$((i + 1)); done
}}
inspect() {{ # inspect NAME RANKS COMMAND...: start load.py's ranks, and look at them
    name=$1 ranks=$2; shift 2; mkdir -p /run/ready; rm -f /run/ready/*
    "$@" >/dev/null 2>&1 & job=$!
    until [ "$(ls /run/ready | grep -c json)" = "$ranks" ]; do kill -0 $job || return; sleep 0.2; done
    rankbind inspect --json --interval 0.1 $job > "$name.report"
    kill $job; wait $job
}}
load="$python -S $programs/load.py /run/ready"
scenario() {{
    mkdir /run/$1; (cd /run/$1; eval "$2" >/dev/null 2>stderr; echo $? >status
    for file in *; do echo "@@ $1 $file"; cat "$file"; done)
}}
"""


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
        counts = ([word[1:].split("=") for word in line.split() if word[0] == "N"] for line in self.ranks("pages"))
        return [{int(node): int(count) for node, count in rank} for rank in counts]


def boot(folder, scenarios):
    need_programs("qemu-system-x86_64", "busybox", "cpio", "numactl", "mpirun.openmpi", "apt-get")
    need(os.uname().machine == "x86_64", "the VM runs this machine's programs, so needs x86-64")
    need((LAB / "ompi5").exists(), "Open MPI 5 is not installed (see tests/lab/install)")
    for position in range(4):
        gpu = machines.Gpu("nvidia", 0, f"0000:{2 * position + 2}3:00.0", number=3 - position)
        machines.write_nvidia(folder, gpu, position)
    script = _PRELUDE.format(python=sys.executable, programs=local.PROGRAMS, lab=LAB, overlay=folder)
    script += "".join(f"scenario {name} {shlex.quote(text)}\n" for name, text in scenarios.items())
    (folder / "job.sh").write_text(script)
    command = [sys.executable, PROJECT / "tests/lab/numa_vm.py", "--cores", 2, "--timeout", 1500]
    process = local.start(*command, "--", "sh", folder / "job.sh", cwd=folder)
    results = {name: Result({}) for name in scenarios}
    for block in ("\n" + local.succeeded(local.finish(process, 1600)).stdout).split("\n@@ ")[1:]:
        head, _, text = block.partition("\n")
        name, file = head.split()
        results[name].files[file] = text.strip()
    return results

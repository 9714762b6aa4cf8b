"""Runs commands with a described machine's devices in place of this one's, in a mount namespace."""

import os
import subprocess
from pathlib import Path

from .needs import need, need_programs

_SCRIPT = """
set -e
for name in null zero urandom; do touch "$0/dev/$name"; mount --bind /dev/$name "$0/dev/$name"; done
mount --bind "$0/live-pci" /sys/bus/pci/devices
mount --bind "$0/proc/driver" /proc/driver
if [ -n "$1" ]; then
    for path in /sys/devices/system/cpu /sys/devices/system/node; do
        mount --bind "$0$path" $path
    done
fi
shift
mkdir -p "$0/dev/shm"; mount --bind /dev/shm "$0/dev/shm"
mount --rbind "$0/dev" /dev
exec "$@"
"""


def need_mount_namespace():
    need_programs("unshare")
    permitted = subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode == 0
    need(permitted and os.path.isdir("/proc/driver"), "needs a mount namespace and /proc/driver")


def with_devices(root, cpus=False):
    """A command's prefix. /dev, /proc/driver and the PCI bus are `root`'s; on request the CPUs."""
    need_mount_namespace()
    for folder in ("dev", "proc/driver", "live-pci"):
        Path(root, folder).mkdir(parents=True, exist_ok=True)
    for function in Path(root, "sys/bus/pci/devices").glob("*"):
        link = Path(root, "live-pci", function.name)
        if not link.is_symlink():
            link.symlink_to(function.resolve())
    return ["unshare", "-rm", "sh", "-c", _SCRIPT, str(root), "cpus" if cpus else ""]


def nvml_library(folder):
    """Builds the stand-in for NVML; returns a value for LD_LIBRARY_PATH."""
    need_programs("cc")
    source = Path(__file__).with_name("programs") / "nvml.c"
    library = Path(folder, "libnvidia-ml.so.1")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return str(folder)

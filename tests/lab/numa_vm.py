#!/usr/bin/env python3
"""Run one command on an emulated multi-NUMA Linux machine.

    numa_vm.py [options] -- COMMAND...

Debian's kernel boots under QEMU (TCG, no network device). The guest sees the host's root
file system read-only beneath a throw-away RAM overlay, and starts in the current directory.
Stdout, stderr and the exit code are COMMAND's; 124 means timeout, 125 means the VM failed.

The machine: 2 sockets x 2 NUMA nodes x CORES cores x 2 threads, plus CPU-less node 4.
Nodes 3, 1, 0, 2 (in PCI order, on purpose) each own a PCIe switch with a GPU and a NIC
stand-in: inert PCI functions whose vendor/device/class files in sysfs are overlaid.
"""

import argparse
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

MODULES = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"]
# norandmaps lets QEMU reuse translated code from one process to the next.
KERNEL_ARGS = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests norandmaps"
KERNEL_ARGS += " init_on_alloc=0 nowatchdog"
SWITCH_NODES = [3, 1, 0, 2]
GPUS = {  # vendor, device, class
    "nvidia": "0x10de 0x2330 0x030200",
    "amd": "0x1002 0x74a1 0x120000",
    "intel": "0x8086 0x0bd5 0x038000",
    "gaudi": "0x1da3 0x1020 0x120000",
}
NIC = "0x15b3 0x1021 0x020700"

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
trap 'poweroff -f' EXIT
set -e
mkdir -p /proc /sys /dev /host /ram /new
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs ram /ram; mkdir /ram/upper /ram/work
mount -t overlay -o lowerdir=/host,upperdir=/ram/upper,workdir=/ram/work root /new
disguise() {
    dir=/sys/bus/pci/devices/$1; mkdir /ram/$1; fake=/ram/$1; shift
    for name in vendor device class; do
        echo $1 > $fake/$name; mount --bind $fake/$name $dir/$name; shift
    done
}
. /disguises
for dir in proc sys dev; do mount --rbind /$dir /new/$dir; done
mkdir -p /new/dev/shm /new/dev/pts; ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin; ln -s fd/1 /new/dev/stdout; ln -s fd/2 /new/dev/stderr
mount -t tmpfs shm /new/dev/shm; mount -t devpts pts /new/dev/pts
mount -t tmpfs run /new/run; mount -t cgroup2 cgroup /new/sys/fs/cgroup
hostname localhost; ip link set lo up
until [ -e /dev/vport*p3 ]; do sleep 0.05; done
mkfifo /out /err; cat /out > $(echo /dev/vport*p1) & cat /err > $(echo /dev/vport*p2) &
cp /job /new/run/job
code=0; chroot /new /bin/sh /run/job </dev/null >/out 2>/err || code=$?
# Let the two relays drain, but a daemon left behind must not hold the VM open.
for _ in $(seq 50); do pidof cat >/dev/null || break; sleep 0.1; done
echo $code > $(echo /dev/vport*p3)
"""


def fetch_kernel(cache, package):
    """Unpack (never install) a kernel package; keep only the image and the modules we load."""
    home = cache / package
    if home.exists():
        return home
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as tmp:
        tmp = Path(tmp)
        depends = subprocess.check_output(["apt-cache", "depends", package], text=True)
        real = re.search(r"Depends: (linux-image-\d\S+)", depends)
        subprocess.run(
            ["apt-get", "-qq", "download", real[1] if real else package],
            cwd=tmp,
            check=True,
            stdout=sys.stderr,
        )
        subprocess.run(["dpkg", "-x", next(tmp.glob("*.deb")), tmp / "x"], check=True)
        found = {p.name.split(".")[0].replace("-", "_"): p for p in tmp.rglob("*.ko*")}
        (tmp / "keep/modules").mkdir(parents=True)
        done = []

        def keep(name):
            if name in done or name not in found:  # not found: built in
                return
            data = found[name].read_bytes()
            if found[name].suffix == ".xz":
                data = subprocess.check_output(["xz", "-dc"], input=data)
            for needed in re.search(rb"depends=([^\0]*)", data)[1].decode().split(","):
                keep(needed.replace("-", "_"))
            done.append(name)
            (tmp / f"keep/modules/{len(done):02}-{name}.ko").write_bytes(data)

        for name in MODULES:
            keep(name)
        # Unpacking here is far quicker than under emulation; QEMU enters the ELF through PVH.
        image = next(tmp.glob("x/boot/vmlinuz-*")).read_bytes()
        setup = (image[0x1F1] + 1) * 512
        offset, length = struct.unpack_from("<II", image, 0x248)
        payload = image[setup + offset : setup + offset + length - 4]
        unpack = "xz" if payload.startswith(b"\xfd7zXZ") else "zstd"
        (tmp / "keep/vmlinux").write_bytes(subprocess.check_output([unpack, "-dc"], input=payload))
        (tmp / "keep").rename(home)
    return home


def machine(cores, node_mb, gpu):
    """QEMU flags for the topology, and the shell lines that disguise the PCI stand-ins."""
    flags = [f"-smp {8 * cores},sockets=2,cores={2 * cores},threads=2", f"-m {5 * node_mb}M"]
    for node in range(5):
        first = node * 2 * cores
        cpus = f",cpus={first}-{first + 2 * cores - 1}" if node < 4 else ""
        flags += [
            f"-object memory-backend-ram,id=m{node},size={node_mb}M",
            f"-numa node,nodeid={node},memdev=m{node}{cpus}",
        ]
    for a in range(5):
        for b in range(a + 1, 5):
            distance = 50 if b == 4 else 12 if a // 2 == b // 2 else 32
            flags.append(f"-numa dist,src={a},dst={b},val={distance}")
    disguises = []
    for i, node in enumerate(SWITCH_NODES):
        bus = 0x20 * (i + 1)
        flags += [
            f"-device pxb-pcie,id=pxb{i},bus=pcie.0,bus_nr={bus},numa_node={node}",
            f"-device pcie-root-port,id=rp{i},bus=pxb{i},chassis={i + 1},slot=0",
            f"-device x3130-upstream,id=up{i},bus=rp{i}",
        ]
        for port, identity in enumerate([GPUS[gpu], NIC]):
            flags += [
                "-device "
                f"xio3130-downstream,id=dn{i}{port},bus=up{i},chassis={i + 1},slot={port + 1}",
                f"-device pci-testdev,bus=dn{i}{port}",
            ]
            disguises.append(f"disguise 0000:{bus + 3 + port:02x}:00.0 {identity}\n")
    return " ".join(flags).split(), "".join(disguises)


def build_initrd(tmp, kernel, disguises, command):
    root = tmp / "initrd"
    shutil.copytree(kernel / "modules", root / "modules")
    (root / "bin").mkdir()
    shutil.copy(shutil.which("busybox"), root / "bin")  # must be the static one
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    (root / "disguises").write_text(disguises)
    env = ["env", "-i", "HOME=/root", "LANG=C.UTF-8", f"PATH={os.environ['PATH']}"]
    (root / "job").write_text(
        f"cd {shlex.quote(os.getcwd())} && exec {shlex.join(env + command)}\n"
    )
    subprocess.run(
        "find . | cpio --quiet -o -H newc > ../initrd.cpio", shell=True, cwd=root, check=True
    )
    return tmp / "initrd.cpio"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cores", type=int, default=4, help="cores per NUMA node (4)")
    parser.add_argument("--node-mb", type=int, default=512, help="memory per NUMA node (512)")
    parser.add_argument("--gpu", choices=GPUS, default="nvidia")
    parser.add_argument("--cpu", default="Nehalem", help="QEMU CPU model (Nehalem)")
    parser.add_argument("--tcg", choices=["single", "multi"], default="single", help="host threads")
    parser.add_argument("--kernel", default="linux-image-amd64", help="Debian package")
    parser.add_argument("--append", default="", help="more kernel arguments")
    parser.add_argument("--qemu", default="", help="more QEMU arguments")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/numa-vm")
    parser.add_argument("--console", type=Path, help="keep the kernel's console log here")
    parser.add_argument("--timeout", type=float, default=300)
    parser.add_argument("--verbose", action="store_true", help="print the QEMU command")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()

    kernel = fetch_kernel(args.cache, args.kernel)
    topology, disguises = machine(args.cores, args.node_mb, args.gpu)
    with tempfile.TemporaryDirectory(dir=args.cache) as tmp:
        tmp = Path(tmp)
        console, status = args.console or tmp / "console", tmp / "status"
        pipes = [os.pipe(), os.pipe()]
        relays = [
            subprocess.Popen(["cat"], stdin=r, stdout=fd) for fd, (r, _) in enumerate(pipes, 1)
        ]
        qemu = [
            "qemu-system-x86_64",
            "-machine",
            "q35",
            "-accel",
            f"tcg,thread={args.tcg}",
            "-cpu",
            args.cpu,
            "-nodefaults",
            "-nic",
            "none",
            "-display",
            "none",
            "-no-reboot",
            *topology,
            *shlex.split(args.qemu),
            "-kernel",
            str(kernel / "vmlinux"),
            "-initrd",
            str(build_initrd(tmp, kernel, disguises, args.command)),
            "-append",
            f"{KERNEL_ARGS} {args.append}",
            "-serial",
            f"file:{console}",
            "-fsdev",
            "local,id=host,path=/,security_model=none,readonly=on,multidevs=remap",
            "-device",
            "virtio-9p-pci,bus=pcie.0,fsdev=host,mount_tag=host",
            "-device",
            "virtio-serial-pci,bus=pcie.0,max_ports=4",
        ]
        for nr, path in enumerate([*(f"/dev/fd/{w}" for _, w in pipes), status], 1):
            qemu += [
                "-chardev",
                f"file,id=c{nr},path={path}",
                "-device",
                f"virtserialport,chardev=c{nr},nr={nr}",
            ]
        if args.verbose:
            print(shlex.join(qemu), file=sys.stderr, flush=True)
        try:
            subprocess.run(
                qemu, stdin=subprocess.DEVNULL, pass_fds=[w for _, w in pipes], timeout=args.timeout
            )
        except subprocess.TimeoutExpired:
            print(f"numa-vm: no result after {args.timeout:g} s", file=sys.stderr)
            return 124
        finally:
            for relay, (_, w) in zip(relays, pipes, strict=True):
                os.close(w)
                relay.wait()
        if status.exists() and status.read_text().strip():
            return int(status.read_text())
        print("numa-vm: the guest stopped without a result", file=sys.stderr)
        if console.exists():
            print(console.read_text(errors="replace")[-3000:], file=sys.stderr)
        return 125


if __name__ == "__main__":
    sys.exit(main())

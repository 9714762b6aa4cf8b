"""What the prefix costs a rank before exec: time, file-system calls and memory. Needs root.

It measures an ordinary installation in a new venv, beside that venv's bare interpreter.
"""

import argparse
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common import HERE, interleaved, ratio, scratch, table

from support import local, machines, sites
from support.cluster import MPIS

ROUNDS = 61
TIMED = ("openmpi4", "openmpi5", "mpich4")
TORCHRUN = {"RANK": 1, "WORLD_SIZE": 2, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2, "GROUP_RANK": 0}
TORCHRUN |= {"GROUP_WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
TORCHRUN |= {"TORCHELASTIC_RUN_ID": "none"}
# Inside the rank, so that the launcher's own time stays out.
STOPWATCH = ["bash", "-c", 'start=$EPOCHREALTIME; "$@" && echo $start $EPOCHREALTIME', "-"]
# The usual one, less its call of nvidia-smi.
TRAMPOLINE = (
    'node=$(ls -d /sys/devices/system/node/node* | head -1 | tr -dc 0-9); exec "$0" -N $node true'
)
# Without /dev/shm the hook would go to a disk, and without /dev/null no process would ask the GPUs.
OVERLAY = """mount --bind $0/sys /sys && mount --bind $0/proc/driver /proc/driver &&
    mkdir -p $0/dev/shm && mount --bind /dev/shm $0/dev/shm &&
    touch $0/dev/null && mount --bind /dev/null $0/dev/null &&
    mount --rbind $0/dev /dev && RANKBIND_BIND=force exec "$@" """


def seconds(*command: object, launcher: list[object]) -> float:
    """From the last rank's start to the last rank's end."""
    variables = {} if "-n" in launcher else TORCHRUN
    words = local.succeeded(
        local.run(*launcher, *STOPWATCH, *command, env=variables)
    ).stdout.split()
    return max(map(float, words[1::2])) - max(map(float, words[::2]))


def compared(name: str, variants: dict[str, partial[float]], rounds: int) -> Iterator[list[str]]:
    """The first variant is the base."""
    times = interleaved(variants, rounds)
    base = next(iter(times.values()))
    for variant, own in times.items():
        yield [name, variant, f"{statistics.median(own) * 1000:.1f}", f"{ratio(own, base):.2f}"]


def timings(python: Path, rankbind: Path, other: Path | None, tree: str) -> Iterator[list[str]]:
    ours = {
        "`python -c pass`": [python, "-c", "pass"],
        "`rankbind run true`": [rankbind, "run", "true"],
    }
    if other:
        ours["the other checkout's"] = [other, "run", "true"]
    peers = {
        "numactl": ["numactl", "-N", 0, "true"],
        "shell trampoline": ["bash", "-c", TRAMPOLINE, "numactl"],
        "`import torch.numa.binding`": [sys.executable, "-c", "import torch.numa.binding"],
    }
    launchers = {"torchrun's variables": []}
    launchers |= {name: MPIS[name].command("-n", 2) for name in TIMED}
    for name, launcher in launchers.items():
        for place, overlay in (
            ("", []),
            (", 384 CPUs", ["unshare", "-m", "sh", "-c", OVERLAY, tree]),
        ):
            commands = ours if launcher or overlay else ours | peers
            if launcher:  # a lone worker of torchrun's would wait for the others' parents
                commands = commands | {"with `--watch`": [rankbind, "run", "--watch", "true"]}
            variants = {
                key: partial(seconds, *command, launcher=[*launcher, *overlay])
                for key, command in commands.items()
            }
            yield from compared(name + place, variants, ROUNDS)


def footprint(command: list[object], launcher: list[object], folder: Path) -> tuple[int, str]:
    """Rank 0's calls that name a file, up to the exec of `true`, and its peak memory."""
    variables = {} if launcher else TORCHRUN
    strace = ["strace", "-ff", "-y", "-e", "trace=%file", "-o", folder / "trace"]
    is_first = '[ "${PMI_RANK:-${PMIX_RANK:-0}}" = 0 ]'
    first_only = ["sh", "-c", f'{is_first} || shift {len(strace)}; exec "$@"', "-"]
    local.succeeded(local.run(*launcher, *first_only, *strace, *command, env=variables))
    calls = 0
    for trace in folder.glob("trace.*"):
        lines = re.split(r'execve\("[^"]*/true"', trace.read_text())[0].splitlines()
        calls += sum("(" in line and not re.search(r'["<]/(sys|proc)\b', line) for line in lines)
        trace.unlink()
    measured = ["time", "--append", "-o", folder / "peaks", "-f", "%M", *command]
    local.succeeded(local.run(*launcher, *measured, env=variables))
    kilobytes = max(map(int, (folder / "peaks").read_text().split()))
    (folder / "peaks").unlink()
    return calls, f"{kilobytes / 1024:.1f}"


def installed(checkout: Path, folder: Path, upgrades_pip: bool) -> Path:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    if upgrades_pip:
        subprocess.run([folder / "bin/pip", "install", "-qU", "pip"], check=True)
    subprocess.run([folder / "bin/pip", "install", "-q", checkout], check=True)
    # Its start-up hook would slow the bare interpreter, and flatter every ratio.
    subprocess.run([folder / "bin/pip", "uninstall", "-qy", "setuptools"], check=True)
    return folder / "bin/rankbind"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", type=Path, help="a checkout to measure beside this one")
    parser.add_argument("--new-pip", action="store_true", help="whose wrapper does not import `re`")
    given = parser.parse_args()
    with scratch() as folder:
        python, rankbind = folder / "bin/python", installed(HERE.parent, folder, given.new_pip)
        other = given.other and installed(given.other.absolute(), folder / "other", given.new_pip)
        tree = machines.write(folder / "tree", sites.eight_gpus(cores=96))
        table(("Started with", "Command", "ms", "Ratio"), timings(python, rankbind, other, tree))
        cases = {
            "`python -c pass`": ([python, "-c", "pass"], []),
            "`rankbind run true`, torchrun's variables": ([rankbind, "run", "true"], []),
            **{
                f"`rankbind run true`, {n}": ([rankbind, "run", "true"], MPIS[n].command("-n", 2))
                for n in TIMED
            },
            "`import torch`": ([sys.executable, "-c", "import torch"], []),
        }
        rows = ([name, *footprint(*case, folder)] for name, case in cases.items())
        table(("Command", "File-system calls", "Peak MB"), rows)


if __name__ == "__main__":
    main()

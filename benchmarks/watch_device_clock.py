"""Does the record split a GPU's time as the emulator does, and does each job get its finding?

The GPUs are emulated (tests/lab/simgpu), and the right findings are model-labelled. The shares are
each rank's, in percent: the emulator's own account first, then the record's.
"""

import argparse
import re
import sys

from common import table

from support import simgpu

TOLERANCE = 5  # points
SLOW_GPU = "SIMGPU_SLOWNESS=1,1.3"
SHORT = "GPU_MS=100 KERNELS=120"
# The script with its argument, its knobs, and the finding with the rank that it must name.
JOBS = {
    "ddp": ("train.py", "STEPS=100", ""),
    "fsdp": ("train.py", "STEPS=100 FSDP=1", ""),
    "item-every-step": ("train.py", "STEPS=100 ITEM_EVERY=1", ""),
    "item-every-tenth": ("train.py", "STEPS=100 ITEM_EVERY=10 KERNELS=60", ""),
    "slow-gpu": ("train.py", f"STEPS=80 {SLOW_GPU}", "slow-rank 1"),
    "slow-gpu-item": ("train.py", f"STEPS=80 {SLOW_GPU} ITEM_EVERY=1", "slow-rank 1"),
    "slow-gpu-fsdp": ("train.py", f"STEPS=80 {SLOW_GPU} FSDP=1", "slow-rank 1"),
    "slow-gpu-stream": ("pace.py stream", f"STEPS=80 {SLOW_GPU}", "slow-rank 1"),
    "slow-gpu-overlap": ("pace.py overlap", "STEPS=70 SIMGPU_SLOWNESS=1,1.5", "slow-rank 1"),
    "slow-gpu-functional": ("pace.py functional", f"STEPS=80 {SLOW_GPU}", "slow-rank 1"),
    "slow-host": ("train.py", "STEPS=80 HOST_MS=0,60 ITEM_EVERY=1", "slow-rank 1"),
    "slow-host-double": ("train.py", "STEPS=50 HOST_MS=0,200 ITEM_EVERY=1", "slow-rank 1"),
    "slow-host-ahead": ("train.py", "STEPS=70 HOST_MS=0,280", "slow-rank 1"),
    "slow-host-fsdp": ("train.py", "STEPS=60 HOST_MS=0,120 ITEM_EVERY=1 FSDP=1", "slow-rank 1"),
    "slow-host-graph": ("pace.py graph", "STEPS=70 HOST_MS=0,100 SYNCHRONIZE=1", "slow-rank 1"),
    "graph": ("pace.py graph", "STEPS=100 SYNCHRONIZE=1", ""),
    "loader": ("train.py", "STEPS=70 LOAD_MS=300 GPU_MS=100", "loader-bound"),
    "loader-on-one": ("train.py", "STEPS=70 LOAD_MS=0,300 GPU_MS=100", "loader-bound 1"),
    "loader-hidden": ("train.py", "STEPS=100 LOAD_MS=100", ""),
    "loader-hidden-copy": ("train.py", "STEPS=100 LOAD_MS=100 BLOCKING_COPY=1", ""),
    "loader-hidden-on-one": ("train.py", "STEPS=100 LOAD_MS=0,100", ""),
    "tiny-kernels": (
        "train.py",
        "STEPS=500 GPU_MS=1 KERNELS=6000 SIMGPU_KERNEL_US=0.3",
        "host-bound",
    ),
    "item-then-host": ("train.py", "STEPS=70 ITEM_EVERY=1 HOST_MS=80", "host-bound"),
    "checkpoint": ("pace.py checkpoint", f"STEPS=120 {SHORT}", "long-pauses 0"),
    "checkpoint-full-queue": ("pace.py checkpoint", "STEPS=120 GPU_MS=100", "long-pauses 0"),
    "evaluation": ("pace.py evaluate", f"STEPS=120 {SHORT}", ""),
    "accumulation": (
        "pace.py accumulate",
        "STEPS=50 GPU_MS=50 SIMGPU_GBYTES=0.02",
        "transfer-bound",
    ),
    "no-sync": ("pace.py no-sync", "STEPS=70 GPU_MS=50 SIMGPU_GBYTES=0.02", ""),
    "growing": ("pace.py growing", f"STEPS=130 {SHORT}", "slowing"),
}
TRUTH = re.compile(r"TRUTH rank (\d): .* computes (\d+)%, waits for peers \d+%, idle (\d+)%")


def measure(name: str, arguments: argparse.Namespace) -> tuple[list[object], bool]:
    command, knobs, expected = JOBS[name]
    variables = dict(knob.split("=") for knob in knobs.split())
    job = simgpu.watch(*command.split(), version=arguments.torch, **variables)
    if arguments.verbose or job.status:
        print(job.stdout, job.stderr, sep="", file=sys.stderr)
    findings = [f for f in job.report["findings"] if f["code"] != "not-watched"]
    found = "; ".join(" ".join(map(str, [f["code"], *f["ranks"]])) for f in findings)
    waits, idle = [], []
    for rank, computes, idles in sorted([*map(int, row)] for row in TRUTH.findall(job.stdout)):
        row = job.report["ranks"][rank]
        # As in the record, the transfers count as waiting.
        waits.append((max(100 - computes - idles, 0), round(100 * row["time"]["other_ranks"])))
        idle.append((idles, round(100 * row["device_idle"])))
    error = max((abs(a - b) for a, b in waits + idle), default=100)
    shares = (", ".join(f"{a} / {b}" for a, b in pairs) for pairs in (waits, idle))
    verdict = (found or "none") + ("" if found == expected else f" (right: {expected or 'none'})")
    return [name, *shares, error, verdict], error <= TOLERANCE and found == expected


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--torch", choices=simgpu.VERSIONS, default=simgpu.VERSIONS[0])
    parser.add_argument("--verbose", action="store_true", help="show each job's output")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(JOBS):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    right = []

    def row(name: str) -> list[object]:
        cells, is_right = measure(name, arguments)
        right.append(is_right)
        return cells

    headings = ["Job", "Waits, by rank", "Idle, by rank", "Largest error", "Finding"]
    table(headings, map(row, arguments.names or JOBS))
    print(f"{sum(right)} of {len(right)} are right, with shares within {TOLERANCE} points.")
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())

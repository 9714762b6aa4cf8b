"""load.py FOLDER [options]: a rank that knows nothing of rankbind, and misbehaves on request."""

import argparse
import hashlib
import os
import threading
import time

from record import record

parser = argparse.ArgumentParser()
parser.add_argument("folder")
parser.add_argument("--busy", type=int, default=0, help="threads that compute")
parser.add_argument("--torch", action="store_true", help="compute with torch's own pool")
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--pin-late", action="store_true", help="bind the main thread only")
parser.add_argument("--megabytes", type=int, default=0)
parser.add_argument("--open", help="a device node; {} is RANKBIND_DEVICE_INDEX")
args = parser.parse_args()
deadline = time.monotonic() + 240


def compute():
    block = bytes(1 << 22)
    while time.monotonic() < deadline:
        hashlib.sha256(block)  # releases the interpreter's lock


held = b"x" * (args.megabytes << 20)
if args.open:
    device = os.open(args.open.format(os.environ.get("RANKBIND_DEVICE_INDEX")), os.O_RDONLY)
if args.torch:
    import torch

    matrix = torch.randn(512, 512)
    matrix @ matrix
    data = torch.utils.data.TensorDataset(matrix)
    batches = iter(torch.utils.data.DataLoader(data, num_workers=args.workers))
for _ in range(args.busy):
    threading.Thread(target=compute, daemon=True).start()
if args.pin_late:
    threading.Thread(target=time.sleep, args=(240,), daemon=True).start()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
record(args.folder)
while time.monotonic() < deadline:
    if args.torch:
        matrix @ matrix
    else:
        time.sleep(1)

"""resumes.py FOLDER MANNER: it trains, saves in that manner, and fails once. It may then resume."""

import ctypes
import io
import json
import os
import sys
import time
from pathlib import Path

import torch

folder, manner = Path(sys.argv[1]), sys.argv[2]
is_first = os.environ["RANKBIND_ATTEMPT"] == "0"
net = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
if is_first:  # files that every attempt reads, and that are no checkpoint
    torch.save(net.state_dict(), folder / "pretrained.pt")
    (folder / "tokens.json").write_text("[]")
    for path in folder.glob("*.*"):
        os.utime(path, (time.time() - 60,) * 2)
net.load_state_dict(torch.load(folder / "pretrained.pt"))
json.loads((folder / "tokens.json").read_text())


def save(path):
    if manner == "safetensors":
        from safetensors.torch import save_file

        save_file(net.state_dict(), path)
    else:
        torch.save(net.state_dict(), path)


def load(path):
    if manner == "safetensors":
        from safetensors import safe_open

        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in ("weight", "bias")}
    if manner == "download":
        with os.popen(f"cat {path}") as pipe:
            return torch.load(io.BytesIO(pipe.buffer.read()))
    return torch.load(path)


checkpoint = folder / (f"last-{os.getpid()}" if manner == "new-name" else "last")
if checkpoint.exists():
    net.load_state_dict(load(checkpoint))
for _ in range(20):
    net(torch.ones(2)).sum().backward()
    optimizer.step()
    time.sleep(0.05)
save(checkpoint)
if is_first and manner == "slow-exit":
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.sleep, ctypes.c_void_p(5), None)  # after the last heartbeat
sys.exit(is_first)

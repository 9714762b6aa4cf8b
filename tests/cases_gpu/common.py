"""A model whose step is 1,200 kernels of known length, and a loader of known delay."""

import ctypes
import datetime
import os
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

RANK = int(os.environ["RANK"])


def knob(name, otherwise):
    """A number from the environment: "a", or "a,b" by rank."""
    return float((os.environ.get(name, str(otherwise)).split(",") * 8)[RANK])


def start():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    options = {"device_id": device} if knob("EAGER", 0) else {}
    if seconds := knob("TIMEOUT", 0):
        # That timeout is for the collectives. The ranks' imports may end further apart than it
        # allows, so the ranks meet under the default one.
        store, rank, size = next(dist.rendezvous("env://"))
        timeout = datetime.timedelta(seconds=seconds)
        options |= {"store": store, "rank": rank, "world_size": size, "timeout": timeout}
    dist.init_process_group("nccl", **options)
    return device


def gpu(seconds, kernels=1):
    for _ in range(kernels):
        torch.cuda._sleep(int(seconds / kernels * 1e9))


class Work(torch.autograd.Function):
    seconds, kernels = knob("GPU_MS", 200) / 12e3, int(knob("KERNELS", 1200)) // 12

    @staticmethod
    def forward(_, x):
        gpu(Work.seconds, Work.kernels)
        return x.relu()

    @staticmethod
    def backward(_, gradient):
        gpu(2 * Work.seconds, 2 * Work.kernels)
        return gradient


class Block(torch.nn.Linear):
    def forward(self, x):
        return Work.apply(super().forward(x))


def network(device):
    return torch.nn.Sequential(*[Block(256, 256) for _ in range(4)]).to(device)


class Batches(Dataset):
    def __len__(self):
        return int(knob("STEPS", 100))

    def __getitem__(self, _):
        time.sleep(knob("LOAD_MS", 0) / 1e3)
        return torch.zeros(8, 256)


def loader():
    return DataLoader(
        Batches(), batch_size=None, num_workers=int(knob("WORKERS", 0)), pin_memory=True
    )


class Truth:
    """What the device really did since this was made. Only the emulator can tell."""

    read = getattr(ctypes.CDLL(None), "simgpu_truth", None)

    def __init__(self):
        self.began = time.monotonic()
        self.waited = self._read()[3]

    def _read(self):
        out = (ctypes.c_double * 4)()
        if self.read:
            self.read(ctypes.c_double(self.began), ctypes.c_double(time.monotonic()), out)
        return list(out)

    def say(self, steps):
        if not self.read:
            return
        (own, peers, wire, waited), seconds = self._read(), time.monotonic() - self.began
        os.write(
            1,
            (
                f"TRUTH rank {RANK}: {seconds / steps * 1e3:.0f} ms a step; "
                f"GPU computes {own / seconds:.0%}, waits for peers "
                f"{peers / seconds:.0%}, idle {max(0, 1 - (own + peers + wire) / seconds):.0%}; "
                f"host waits for GPU {(waited - self.waited) / seconds:.0%}\n"
            ).encode(),
        )

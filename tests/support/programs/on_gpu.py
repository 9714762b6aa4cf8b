"""on_gpu.py FOLDER: an all-reduce on the planned device, and what the runtime says about it."""

import ctypes
import sys
from pathlib import Path

import torch
from record import record

import rankbind.torch


def from_torch(device):
    facts = torch.cuda.get_device_properties(device)
    address = f"{facts.pci_domain_id:04x}:{facts.pci_bus_id:02x}:{facts.pci_device_id:02x}"
    return address, torch.cuda.device_count()


def from_stand_in(index):
    cuda, text = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(32)
    count, handle = ctypes.c_int(), ctypes.c_int()
    cuda.cuInit(0)
    cuda.cuDeviceGetCount(ctypes.byref(count))
    cuda.cuDeviceGet(ctypes.byref(handle), index)
    cuda.cuDeviceGetPCIBusId(text, len(text), handle)
    return text.value.decode().rpartition(".")[0], count.value


me = rankbind.torch.init_process_group()
device = rankbind.torch.device()
total = torch.tensor([me.rank + 1], device=device)
torch.distributed.all_reduce(total)
pci, visible = from_torch(device) if device.type == "cuda" else from_stand_in(me.device_index)
near = Path(f"/sys/bus/pci/devices/{pci}.0/local_cpulist")
record(
    sys.argv[1],
    pci=pci,
    near=near.read_text().strip() if near.exists() else None,
    visible=visible,
    total=total.item(),
    backend=str(torch.distributed.get_backend()),
)
torch.distributed.destroy_process_group()

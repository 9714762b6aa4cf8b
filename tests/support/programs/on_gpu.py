"""on_gpu.py FOLDER: an all-reduce on the planned device, and what the runtime says about it."""

import sys
from pathlib import Path

import torch
from record import record

import rankbind.torch

me = rankbind.torch.init_process_group()
device = rankbind.torch.device()
total = torch.tensor([me.rank + 1], device=device)
torch.distributed.all_reduce(total)
facts = torch.cuda.get_device_properties(device)
pci = f"{facts.pci_domain_id:04x}:{facts.pci_bus_id:02x}:{facts.pci_device_id:02x}"
near = Path(f"/sys/bus/pci/devices/{pci}.0/local_cpulist")
visible = torch.cuda.device_count()
record(
    sys.argv[1],
    pci=pci,
    near=near.read_text().strip() if near.exists() else None,
    visible=visible,
    total=total.item(),
    backend=str(torch.distributed.get_backend()),
    other_contexts=[
        index
        for index in range(visible)
        if index != device.index and torch._C._cuda_hasPrimaryContext(index)
    ],
)
torch.distributed.destroy_process_group()

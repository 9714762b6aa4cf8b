"""One rank imports a large package from a slow file system, while the other waits for it."""

import importlib
import sys
import tempfile
from pathlib import Path

import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 0:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(30):
            Path(folder, f"part{number}.py").write_text("import time; time.sleep(0.25)")
        sys.path.append(folder)
        for number in range(30):
            importlib.import_module(f"part{number}")
dist.barrier()
dist.destroy_process_group()
print("WHOLE")

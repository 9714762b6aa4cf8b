"""One rank. It closes all descriptors, as a daemon does. Nobody else may write to its new ones."""

import os
import time
from pathlib import Path

time.sleep(1.5)
os.closerange(3, 4096)
shards = {f"shard{n}": os.open(f"shard{n}", os.O_WRONLY | os.O_CREAT) for n in range(32)}
time.sleep(2.5)
for name, descriptor in shards.items():
    os.write(descriptor, name.encode())
    os.close(descriptor)
    assert Path(name).read_text() == name
print("WHOLE")

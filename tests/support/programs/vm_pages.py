"""vm_pages.py FOLDER [late]: allocate, and write down on which NUMA nodes the pages lie."""

import ctypes
import mmap
import os
import sys

block = mmap.mmap(-1, 16 << 20, flags=mmap.MAP_PRIVATE)
block.madvise(mmap.MADV_DONTFORK)  # keeps it a mapping of its own
block.write(bytes(len(block)))
if "late" in sys.argv:
    import rankbind

    rankbind.init(memory="preferred")
start = f"{ctypes.addressof(ctypes.c_char.from_buffer(block)):x} "
with open("/proc/self/numa_maps") as maps:
    line = next(line for line in maps if line.startswith(start))
rank = os.environ.get("LOCAL_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
with open(f"{sys.argv[1]}/{rank}", "w") as file:
    file.write(f"pages: {line}")

"""One rank. Its loader's worker waits in a C library that a signal would make give up.

With `first`, its first batch takes so long that the job seems to hang.
"""

import ctypes
import sys

import torch

libc = ctypes.CDLL(None)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 60

    def __getitem__(self, index):
        sum(range(200_000))
        seconds = 7 if index == 0 and "first" in sys.argv else 0.1
        return torch.tensor(libc.usleep(int(seconds * 1e6)))


cut_short = sum(bool(status) for status in torch.utils.data.DataLoader(Samples(), num_workers=1))
print(f"{cut_short} waits were cut short" if cut_short else "WHOLE")

"""One rank. Its loader's worker waits in a C library that a signal would make give up."""

import ctypes

import torch

libc = ctypes.CDLL(None)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 60

    def __getitem__(self, index):
        sum(range(200_000))
        return torch.tensor(libc.usleep(100_000))


cut_short = sum(bool(status) for status in torch.utils.data.DataLoader(Samples(), num_workers=1))
print(f"{cut_short} waits were cut short" if cut_short else "WHOLE")

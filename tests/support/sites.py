"""Real machines, described from the facts that their centres and vendors publish."""

from .machines import Gpu, Nic, regular

_BUT_EVERY_EIGHTH = ",".join(str(cpu) for cpu in range(128) if cpu % 8)


def _gpus(vendor, nodes, **more):
    return [Gpu(vendor, node, **more) for node in nodes]


def lumi(reserved=True):
    buses = ["c1", "c6", "c9", "ce", "d1", "d6", "d9", "de"]
    gpus = [
        Gpu("amd", n, f"0000:{bus}:00.0")
        for n, bus in zip((3, 3, 1, 1, 0, 0, 2, 2), buses, strict=True)
    ]
    nics = [Nic(f"hsn{i}", node, "slingshot") for i, node in enumerate((3, 1, 0, 2))]
    return regular(
        1, 4, 16, l3=8, gpus=gpus, nics=nics, allowed=_BUT_EVERY_EIGHTH if reserved else None
    )


def juwels_booster():
    gpus = [Gpu("nvidia", node, switch=i) for i, node in enumerate((3, 1, 7, 5))]
    nics = [Nic(f"mlx5_{i}", node, switch=i) for i, node in enumerate((3, 1, 7, 5))]
    return regular(2, 4, 6, l3=3, gpus=gpus, nics=nics)


def levante():
    return regular(2, 4, 16, gpus=_gpus("nvidia", (3, 1, 7, 5)))


def perlmutter():
    return regular(1, 4, 16, l3=8, gpus=_gpus("nvidia", (3, 2, 1, 0)))


def four_mi300a(partitions=1):
    gpus = [Gpu("amd", node, f"{node:04x}:02:00.0", parts=partitions) for node in range(4)]
    return regular(4, 1, 24, l3=8, gpus=gpus)


def four_gh200():
    return regular(4, 1, 72, threads=1, cpuless=32, gpus=_gpus("nvidia", range(4)))


def aurora():
    gpus = _gpus("intel", (0, 0, 0, 1, 1, 1), parts=2)
    return regular(2, 1, 52, cpuless=2, gpus=gpus, allowed="1-51,53-103,105-155,157-207")


def eight_gpus(vendor="nvidia", cores=16):
    return regular(2, 1, cores, gpus=_gpus(vendor, (0, 0, 0, 0, 1, 1, 1, 1)))


LUMI_CORES = ["49-55", "57-63", "17-23", "25-31", "1-7", "9-15", "33-39", "41-47"]

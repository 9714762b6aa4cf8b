"""Whether time grows faster than the input: host lists, and the plan for a huge node."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from common import interleaved, ratio, scratch, table

from rankbind.base import hostlist
from rankbind.base.options import Options
from rankbind.machine import sysfs, visible
from rankbind.placement.preview import preview
from support import machines


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def host_list(hosts: int) -> Callable[[], object]:
    """Racks of fifty, as an allocation on a busy machine lists them."""
    text = ",".join(f"r{rack}n[001-020,031-060]" for rack in range(hosts // 50))
    return partial(hostlist.expand, text)


def plan(ranks: int) -> Callable[[], object]:
    """Sixteen CPUs and a GPU for each rank, on sixteen NUMA nodes."""
    gpus = [machines.Gpu("nvidia", rank % 16) for rank in range(ranks)]
    with scratch() as folder:
        spec = machines.regular(4, 4, ranks // 2, l3=8, gpus=gpus)
        machine = sysfs.read(machines.write(folder, spec))
    return partial(preview, machine, visible.view(machine, {}, None, live=False), Options())


def rows() -> Iterator[list[str]]:
    for name, build, small, large in (
        ("Host list of 100,000 nodes", host_list, 10_000, 100_000),
        ("Plan for 4,096 CPUs and 256 ranks", plan, 26, 256),
    ):
        variants = {str(size): partial(seconds, build(size)) for size in (large, small)}
        whole, tenth = interleaved(variants, 21).values()
        milliseconds = f"{statistics.median(whole) * 1000:.1f}"
        yield [name, milliseconds, f"{large / small:.1f}", f"{ratio(whole, tenth):.1f}"]


if __name__ == "__main__":
    table(("Work", "ms", "Input ratio", "Time ratio"), rows())

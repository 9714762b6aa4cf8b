"""Made-up answers of hosts to `inspect`."""

from rankbind.diagnose.inspect import looks
from rankbind.diagnose.inspect.parts import HostPart, SeenRank
from rankbind.watch.evidence import Evidence, Frame, Site

WAITING = Site("all_reduce", (Frame("/job/train.py", 41, "main"),))
LOADING = Site("", (Frame("/job/data.py", 88, "load_batch"),))
SEEN = {
    "w": looks.from_looks([WAITING] * 8, 2.0),
    "l": looks.from_looks([LOADING] * 8, 2.0),
    "m": looks.from_looks([WAITING, LOADING], 2.0),  # it moves
    "b": looks.from_looks([LOADING], 0.0),  # only a brief look
    "?": Evidence(0, ""),  # no py-spy
    "s": Evidence(0, "", state="stopped"),
}


def parts(layout, num_nodes=None, key="job"):
    """One word for each host, one letter for each rank; `-` is a rank without a process."""
    hosts, first = [], 0
    for number, letters in enumerate(layout.split()):
        host = f"n{number}"
        ranks = [
            SeenRank(
                host=host, pid=100 + local, name="python", launcher="slurm", mask_launcher="slurm",
                rank=first + local, local_rank=local,
                state="stopped" if letter == "s" else "asleep",
                cpu_use=0.0, waiting=0.0, is_busy=False, cpus=[local], threads=1, workers=0,
                devices=[], bytes_by_numa={}, mask_from=(0, ""),
                why_no_stack="py-spy is not installed" if letter == "?" else "",
                evidence=SEEN[letter]._replace(rank=first + local, host=host, pid=100 + local),
            )
            for local, letter in enumerate(letters)
            if letter != "-"
        ]  # fmt: skip
        first += len(letters)
        world_size, absent = len(layout.replace(" ", "")), [None] * letters.count("-")
        if ranks:
            hosts.append(HostPart(host, key, world_size, num_nodes, ranks, [], absent))
    return hosts

"""torch's flight recorder: how many of the collectives that this rank has issued are unfinished.

Its counts cost microseconds and touch no device. Its entries are read only after a while without
progress. NCCL's entries are never read, since that queries CUDA events under a lock of torch's.
"""

from __future__ import annotations

import os
import sys

from .facts import Entry
from .hints import Any, Callable
from .rank import Rank

_SIZE_VARIABLES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_ON_BY_DEFAULT = (2, 11)
_ENTRIES = "2000"  # as many as torch 2.11 keeps
_ENTRIES_AFTER = 0.6  # seconds without progress
_WAIT_IS_RECENT = 120.0  # seconds; NCCL's watchdog may sleep for 60 before it aborts a rank
_NAMED_RECORDERS = ("nccl2", "nccl-lazy")  # from torch 2.15


def turn_on(torch: Any) -> None:
    """Just before the first group is made, so that a size which the script has set holds."""
    version = tuple(map(int, getattr(torch, "__version__", "2.11").split(".")[:2]))
    if version < _ON_BY_DEFAULT and not any(name in os.environ for name in _SIZE_VARIABLES):
        os.putenv(_SIZE_VARIABLES[1], _ENTRIES)


def _dump_functions() -> dict[str, Callable[..., bytes]]:
    """By backend. Each takes (with_entries, only_active)."""
    c10d = vars(sys.modules["torch._C._distributed_c10d"])
    found = {"gloo": c10d.get("_dump_fr_trace_json"), "nccl": c10d.get("_dump_nccl_trace_json")}
    general = found["gloo"]
    if general and "backend" in (general.__doc__ or ""):
        for name in _NAMED_RECORDERS:
            found[name] = lambda *flags, name=name: general(*flags, backend=name)
    return {backend: dump for backend, dump in found.items() if dump}


def counts_in(dump: bytes) -> list[tuple[int, int]]:
    """Each group's last enqueued and last completed call. Parsing the JSON would take longer."""
    enqueued, completed = (
        [int(rest[:24].split(b",")[0].strip(b' :"}')) for rest in dump.split(key)[1:]]
        for key in (b'"last_enqueued_collective"', b'"last_completed_collective"')
    )
    return list(zip(enqueued, completed))  # noqa: B905 (Python 3.8)


class Recorder:
    def __init__(self) -> None:
        self._counts: dict[str, list[tuple[int, int]]] = {}
        self._unfinished: dict[str, int] | None = None  # by the entries, since the counts moved
        self._since_wait = 0.0

    def sample(self, me: Rank, elapsed: float) -> None:
        # The first dump fixes the recorder's size, so none comes before the first group.
        if not me.facts.world:
            return
        dumps = _dump_functions()
        counts = {backend: counts_in(dump(False, False)) for backend, dump in dumps.items()}
        if counts != self._counts:
            has_calls = any(counts.values())
            me.progress += has_calls
            if has_calls and not me.facts.logs_calls:
                me.facts.recorded = sum(max(n, 0) for own in counts.values() for n, _ in own)
            self._counts, self._unfinished = counts, None
            me.facts.entries = ()
        elif self._unfinished is None and me.facts.idle >= _ENTRIES_AFTER:
            self._unfinished = self._read_entries(me, dumps)
        by_counts = {
            backend: sum(abs(max(issued, 0) - max(done, 0)) for issued, done in own)
            for backend, own in counts.items()
        }
        me.facts.unfinished = sum({**by_counts, **(self._unfinished or {})}.values())
        me.facts.recorders = tuple([backend for backend, own in counts.items() if own])
        self._remember_wait(me, elapsed)

    def _remember_wait(self, me: Rank, elapsed: float) -> None:
        """A watchdog that aborts a collective lets the script run on for a moment."""
        self._since_wait += elapsed
        longest = me.facts.last_wait if self._since_wait < _WAIT_IS_RECENT else 0.0
        if me.facts.unfinished and me.facts.idle > longest:
            longest, self._since_wait = round(me.facts.idle, 2), 0.0
        me.facts.last_wait = longest

    def _read_entries(self, me: Rank, dumps: dict[str, Callable[..., bytes]]) -> dict[str, int]:
        """gloo's threads may finish out of order, after which its counts never agree."""
        unfinished = {}
        for backend, dump in dumps.items():
            if not self._counts[backend] or backend == "nccl":
                continue
            entries = sys.modules["json"].loads(dump(True, True)).get("entries", ())
            active = [e for e in entries if not e["retired"] and e["state"] != "completed"]
            unfinished[backend] = len(active)
            if not me.facts.logs_calls:
                world = sys.modules["torch.distributed.distributed_c10d"]._world
                names = list(world.pg_names.items())
                members = {name: sorted(world.pg_group_ranks[group]) for group, name in names}
                me.facts.entries += tuple(summarise(active, members))
        return unfinished


def summarise(entries: list[Any], members: dict[str, list[int]]) -> list[Entry]:
    """Each group's newest unfinished collective.

    Sends and receives share the counters, and those of `batch_isend_irecv` never finish.
    """
    newest = {}
    for entry in entries:
        name, kind = entry["process_group"][0], entry["profiling_name"].partition(":")[2]
        if name in members and not entry.get("is_p2p") and kind != "coalesced":
            size = 1
            for length in next(iter(entry["input_sizes"]), [0]):
                size *= length
            ranges = tuple([(a, b, step) for a, b, step in as_ranges(members[name])])
            newest[name] = Entry(name, ranges, entry["collective_seq_id"], kind, size)
    return list(newest.values())


def as_ranges(ranks: list[int]) -> list[list[int]]:
    """As arguments of `range`. Groups are strided, so this is short at any size."""
    runs: list[list[int]] = []
    for member in ranks:
        if runs and runs[-1][1] - runs[-1][0] == 1:
            runs[-1][1:] = [member + 1, member - runs[-1][0]]
        elif runs and member == runs[-1][1] - 1 + runs[-1][2]:
            runs[-1][1] = member + 1
        else:
            runs.append([member, member + 1, 1])
    return runs

"""Each rank's evidence: from the watcher's hook where it has one, and else from py-spy."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from ...base import procfs
from ...watch import stacks
from ...watch.collect import beat, observer, source, spy, tasks
from ...watch.collect.workers import is_loading
from ...watch.evidence import PY_SPY, Evidence, Frame, Site
from ...watch.interpret import waits
from .discovery import UserProcess
from .parts import SeenRank
from .sampler import Sample

_LOOKS = 8
_AT_ONCE = 16
_PAUSE = 0.1


def stall_seconds(interval: float) -> float:
    """For how long ranks must wait before another is blamed."""
    return max(2.0, interval)


class Hooked:
    """The ranks that run under --watch, whose hook's files tell more than py-spy."""

    def __init__(self, processes: Sequence[UserProcess]) -> None:
        found = (observer.of_process(process.pid, process.environ) for process in processes)
        self._observers = {one.pid: one for one in found if one}

    def look(self, thorough: bool = False) -> dict[int, Evidence]:
        """By process id."""
        return {
            pid: one.describe(Evidence(0, "", pid, tasks.state_of(pid)), heard, thorough)
            for pid, one in self._observers.items()
            if (heard := beat.read(one.path))
        }

    def watch(self, seconds: float) -> None:
        """Telling busy from still, and finding loader workers' lines, takes several looks."""
        end = time.monotonic() + seconds
        while True:
            self.look()
            if (left := end - time.monotonic()) <= 0:
                return
            time.sleep(min(left, _PAUSE) if self._observers else left)

    def finish(self, seconds: float) -> dict[int, Evidence]:
        longest = max((rank.waited for rank in self.look().values()), default=0.0)
        if 0 < longest < seconds:  # a stall may just have begun
            self.watch(seconds - longest + 1)  # the heartbeat comes once a second
        elif any(one.wants_samples for one in self._observers.values()):
            self.watch(seconds)
        found = self.look(thorough=True)
        while any(rank.is_incomplete for rank in found.values()):  # py-spy has a time limit
            time.sleep(_PAUSE)
            found = self.look(thorough=True)
        return found


def follow(
    samples: Sequence[Sample], hooked: Hooked, seconds: float, has_peers: bool
) -> dict[int, SeenRank]:
    """Add each rank's stack, by process id. With `has_peers`, ranks on other hosts may wait."""
    watched = hooked.finish(seconds)
    rest = {s.seen.pid: s.workers for s in samples if s.seen.pid not in watched}
    spied = _from_py_spy(rest, seconds, has_peers)
    found = {}
    for seen in (sample.seen for sample in samples):
        own = seen.evidence
        if other := watched.get(seen.pid):
            why_not = "" if other.stack else "the watcher has not seen a stack yet"
        else:
            other, why_not = spied[seen.pid]
        evidence = other._replace(
            rank=own.rank,
            host=own.host,
            pid=own.pid,
            state=other.state if seen.pid in watched else own.state,
            in_debugger=own.in_debugger or other.in_debugger,
            stopped_workers=own.stopped_workers,
        )
        found[seen.pid] = seen._replace(evidence=evidence, why_no_stack=why_not)
    return found


def _from_py_spy(
    workers: Mapping[int, Sequence[int]], seconds: float, has_peers: bool
) -> dict[int, tuple[Evidence, str]]:
    """Each rank's evidence, or why it has none. Stacks are read until no rank seems to wait."""
    start = time.monotonic()
    looks: dict[int, list[Site]] = {pid: [] for pid in workers}
    why_not = {}
    for look in range(_LOOKS):
        time.sleep(max(0.0, start + seconds * look / (_LOOKS - 1) - time.monotonic()))
        # A stack that changes while it is read spoils a look, so one failure is not final.
        readable = [pid for pid in workers if look < 2 or looks[pid]]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            dumps = pool.map(lambda pid: _dump(pid, workers[pid]), readable)
        for pid, dump in zip(readable, dumps, strict=True):
            why_not[pid] = dump.why_not
            if dump.stack:
                looks[pid].append(site_of(dump.stack, procfs.root(pid)))
        followed = [from_looks(own, seconds) for own in looks.values()]
        if not any(rank.waited or (has_peers and rank.idle) for rank in followed):
            seconds = 0.0
            break
    return {
        pid: (from_looks(own, seconds), "" if own else why_not[pid]) for pid, own in looks.items()
    }


def _dump(pid: int, workers: Sequence[int]) -> spy.Fetch:
    """Of a rank's process, or of the loader worker that it waits for."""
    own = spy.dump(pid)
    if not any("_next_data" in f.function and "/torch/utils/data/" in f.file for f in own.stack):
        return own
    return next((dump for dump in map(spy.dump, workers) if is_loading(dump.stack)), own)


def site_of(stack: Sequence[Frame], root: str = "") -> Site:
    """Its kind is the call in which it seems to wait for other ranks, if any."""
    called = source.calls_at(stack[0], root) if stack else ()
    return Site(waits.in_torch(stack) or waits.by_names(stack, called), stacks.shorten(stack))


def from_looks(looks: Sequence[Site], seconds: float) -> Evidence:
    """Blaming the wrong rank is worse than blaming none, so all looks at a rank must agree."""
    unknown = Evidence(0, "")
    if not looks:
        return unknown
    last = looks[-1]
    always_waits = last.kind and len({(s.kind, stacks.own_frame(s.stack)) for s in looks}) == 1
    return unknown._replace(
        source=PY_SPY,
        stack=last.stack,
        waits_at=last if last.kind else None,
        waited=seconds if always_waits else 0.0,
        idle=seconds if always_waits or not any(site.kind for site in looks) else 0.0,
    )

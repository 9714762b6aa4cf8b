"""torch's DataLoader: how long the rank waits for each one, and at which point of an epoch."""

from __future__ import annotations

import sys
from _thread import get_ident
from time import perf_counter

from . import frames, rank
from .facts_loader import Loader, LoaderUse
from .facts_pace import LOADER
from .hints import Any
from .loader_worker import Lines, Worker
from .patching import after_import, disguise, guarded, hide_frame, hide_from_compiler, wrap
from .step_log import SHORTEST_STRETCH, is_quick

_MOST_LOADERS = 16
_REPORTED_LOADERS = 3
_HALF_LIFE = 600.0  # seconds, after which the sums are halved
_SUMS = ("starts", "batches", "seconds", "waited", "waited_at_starts")


class _Tally:
    """The sums of a `LoaderUse`, as they grow."""

    def __init__(self, loader: Any, stack: list[frames.Place]) -> None:
        site = next(map(frames.as_frame, frames.own_frames(stack)), None)
        workers, dataset = int(loader.num_workers), loader.dataset
        is_persistent = bool(getattr(loader, "persistent_workers", False))
        is_stream = isinstance(dataset, sys.modules["torch.utils.data.dataset"].IterableDataset)
        shards = _shards(dataset) if is_stream else 0
        self.use = LoaderUse(next(_numbers), site, workers, is_persistent, is_stream, shards)
        self.lines = Lines()
        self.in_epoch = 0
        self.starts = self.batches = self.seconds = self.waited = self.waited_at_starts = 0.0
        self.last_seen = 0.0

    def begin_epoch(self) -> None:
        self.use = self.use._replace(epochs=self.use.epochs + 1, epoch_length=self.in_epoch)
        self.starts += bool(_loaders.began)
        self.in_epoch, self.last_seen = 0, perf_counter()

    def note_wait(self, seconds: float, is_start: bool = False) -> None:
        now = perf_counter()
        if _loaders.began:
            self.seconds += now - self.last_seen
            self.waited += seconds
            self.waited_at_starts += seconds * is_start
        self.last_seen = now

    def note_batches(self, count: int) -> None:
        self.in_epoch += count
        self.batches += count
        _loaders.batches += count
        _loaders.began = _loaders.began or self.last_seen

    def describe(self) -> LoaderUse:
        sums = {name: round(getattr(self, name), 4) for name in _SUMS}
        return self.use._replace(lines=self.lines.commonest(), **sums)


class _Quick:
    """Where batches come very quickly, most of them are only counted and added up here."""

    def __init__(self, tally: _Tally | None = None, iterator: int = 0, until: float = 0.0) -> None:
        self.tally, self.iterator, self.until, self.thread = tally, iterator, until, get_ident()
        self.batches, self.seconds = 0, 0.0

    def hand_over(self) -> None:
        tally, self.tally, self.until = self.tally, None, 0.0
        if tally and rank.current:
            tally.note_wait(self.seconds)
            tally.note_batches(self.batches)
            rank.current.timing.add_batches(self.batches, self.seconds)


class _Loaders:
    """All loaders that the rank has iterated."""

    def __init__(self) -> None:
        # By a loader or an iterator. These are weak keys, so nothing lives longer for our sake.
        self.of: Any = sys.modules["weakref"].WeakKeyDictionary()
        # A script that makes a new loader for each epoch does so from the same stack.
        self.by_origin: dict[object, _Tally] = {}
        self.awaited: _Tally | None = None
        self.batches = 0
        self.began = 0.0  # at the first batch
        self.iterator = 0  # the id of the one that was last asked for a batch
        self.quick = _Quick()

    def tally(self, loader: Any) -> _Tally:
        tally: _Tally | None = self.of.get(loader)
        if tally is None:
            stack = frames.of_thread(get_ident())
            origin = hash(tuple(stack)), type(loader.dataset), loader.num_workers
            tally = self.by_origin.pop(origin, None) or _Tally(loader, stack)
            self.of[loader] = self.by_origin[origin] = tally
            if len(self.by_origin) > _MOST_LOADERS:
                others = [*self.by_origin][:-1]
                del self.by_origin[min(others, key=lambda key: self.by_origin[key].waited)]
        return tally


_loaders: _Loaders
_numbers = iter(range(sys.maxsize))


def install() -> None:
    after_import("torch.utils.data.dataloader", _attach)


def _attach(module: Any) -> None:
    """The classes' own methods are timed, so an iterator keeps its type and its lifetime."""
    global _loaders
    _loaders = _Loaders()
    wrap(module.DataLoader, "__iter__", _begin_epoch, _end_wait)
    wrap(module._BaseDataLoaderIter, "__init__", _note_iterator)
    wrap(module._BaseDataLoaderIter, "__next__", _begin_batch, _end_batch)
    module._BaseDataLoaderIter.__next__ = _with_short_cut(module._BaseDataLoaderIter.__next__)
    wrap(module._utils.signal_handling, "_set_worker_signal_handlers", _become_worker)
    hide_from_compiler(sys.modules["torch"])
    rank.samplers.append(_sample)


def _with_short_cut(timed: Any) -> Any:
    """Timing a batch in full takes some 10 µs, and this short cut less than a tenth of that."""
    original = timed.__wrapped__

    def __next__(iterator: object) -> object:
        quick, me, began = _loaders.quick, rank.current, perf_counter()
        try:
            is_same = id(iterator) == quick.iterator and get_ident() == quick.thread
            if not (began < quick.until and is_same and me and not me.timing.inside):
                return timed(iterator)
            try:
                me.timing.inside, _loaders.awaited = LOADER, quick.tally
                batch = original(iterator)
                quick.batches += 1
                me.progress += 1
                return batch
            finally:
                me.timing.inside, _loaders.awaited, now = "", None, perf_counter()
                quick.seconds += now - began
                if now >= quick.until:
                    guarded(quick.hand_over)
        except BaseException as error:
            hide_frame(error)
            raise

    return disguise(__next__, original)


def _become_worker(*_: object) -> None:
    if not rank.current:
        Worker(f"{rank.folder}/{rank.owner}.workers").start()


def _shards(dataset: Any) -> int:
    """Only Hugging Face's streams are asked, as a property of the user's might do anything."""
    for one in (dataset, getattr(dataset, "__dict__", {}).get("dataset")):  # Accelerate wraps it
        if type(one).__module__.startswith("datasets."):
            return int(getattr(one, "n_shards", 0))
    return 0


def _note_iterator(arguments: tuple[Any, ...], _named: object) -> None:
    if rank.current:
        tally = _loaders.of[arguments[0]] = _loaders.tally(arguments[1])
        if tally is not _loaders.awaited:  # its loader has another __iter__, as torchdata's does
            tally.begin_epoch()


def _begin_epoch(arguments: tuple[Any, ...], _named: object) -> float | None:
    if not rank.current or get_ident() != rank.current.timing.thread or _loaders.awaited:
        return None
    _loaders.quick.hand_over()
    tally = _loaders.tally(arguments[0])
    tally.begin_epoch()
    return _begin_wait(tally)


def _begin_batch(arguments: tuple[Any, ...], _named: object) -> float | None:
    """Returns when the wait began, or 0 for a wait that is not timed."""
    if rank.current is None:
        return None
    tally = _loaders.of.get(arguments[0])
    if tally is None or get_ident() != rank.current.timing.thread or _loaders.awaited:
        return 0.0
    _loaders.quick.hand_over()
    _loaders.iterator = id(arguments[0])
    if not tally.in_epoch:
        pids = tuple(worker.pid for worker in getattr(arguments[0], "_workers", ()))
        earlier = tuple(pid for pid in tally.use.pids[: len(pids)] if pid not in pids)
        tally.use = tally.use._replace(pids=pids + earlier)
    return _begin_wait(tally) or 0.0


def _begin_wait(tally: _Tally) -> float | None:
    if not (rank.current and rank.current.timing.enter(LOADER)):
        return None
    _loaders.awaited = tally
    return perf_counter()


def _end_wait(began: float, _has_returned: bool, is_start: bool = True) -> None:
    tally, _loaders.awaited = _loaders.awaited, None
    if rank.current:
        rank.current.timing.leave()
    if tally:
        tally.note_wait(perf_counter() - began, is_start)


def _end_batch(began: float, has_returned: bool) -> None:
    me, tally = rank.current, _loaders.awaited
    if me is None:
        return
    me.progress += has_returned
    if not (began and tally):
        return
    # Each worker's first batch belongs to the epoch's start, and so does ending the old workers.
    _end_wait(began, True, not has_returned or tally.in_epoch < (tally.use.workers or 1))
    if has_returned:
        tally.note_batches(1)
        me.timing.step()
        if is_quick(tally.batches, tally.seconds):
            _loaders.quick = _Quick(tally, _loaders.iterator, tally.last_seen + SHORTEST_STRETCH)


def _sample(me: rank.Rank, _elapsed: float) -> None:
    if me.facts.ended:
        _loaders.quick.hand_over()
    awaited, tallies = _loaders.awaited, list(_loaders.by_origin.values())
    if awaited and _loaders.began:
        stack = me.stack if me.timing.thread == me.main else frames.of_thread(me.timing.thread)
        inside = [n for n, p in enumerate(stack) if p[0].endswith("/utils/data/dataloader.py")]
        if inside:
            awaited.lines.count(stack[: inside[-1]])
    if not _loaders.batches:
        return
    seconds = max((tally.last_seen for tally in tallies), default=0.0) - _loaders.began
    if seconds > _HALF_LIFE:
        seconds /= 2
        _loaders.began += seconds
        for tally in tallies:
            vars(tally).update({name: getattr(tally, name) / 2 for name in _SUMS})
    tallies.sort(key=lambda tally: -tally.waited)
    uses = tuple(tally.describe() for tally in tallies[:_REPORTED_LOADERS])
    me.facts.loader = Loader(_loaders.batches, round(max(seconds, 0.0), 4), uses)

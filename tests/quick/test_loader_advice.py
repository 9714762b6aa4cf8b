"""The fix for ranks that wait for data, by made-up timers."""

import pytest

from rankbind.watch import judge
from rankbind.watch.evidence import Frame, Resources, WorkerUse
from rankbind.watch.hook.facts_loader import Line, Loader, LoaderUse
from rankbind.watch.hook.facts_pace import Pace, Window
from support.evidence import training

LOOP, DECODE = Frame("/job/train.py", 40, "main"), Frame("/job/data.py", 88, "decode")
PAD = Frame("/venv/site-packages/transformers/tokenization_utils_base.py", 0, "pad")
DECODING = (Line(DECODE, None, False, 30),)


def loader(number=0, **facts):
    """1,000 batches in 100 s, of which the rank has waited 60."""
    known = {"site": LOOP, "epochs": 1, "batches": 1000, "seconds": 100, "waited": 60}
    return LoaderUse(number, **known | {"lines": DECODING} | facts)


def workers(count, **facts):
    known = {"first_batch": 0.1 * count, "later_batch": 0.1 * count, "lines": DECODING}
    return WorkerUse(0, **known | facts)


def rank(number, uses, worker_use=None, share=0.6, cpu=0.0, waited=0.0, **resources):
    sums = {"loader": 100 * share, "loader_cpu": 100 * cpu, "waited": 100 * waited}
    window = Window(100.0, 1000, steady=100.0, steady_waited=100 * waited, **sums)
    resources = {"cpus": 8, "worker_uses": (worker_use,) if worker_use else ()} | resources
    return training(
        number,
        pace=Pace((window,), {}),
        loader=Loader(1000, 100.0, tuple(uses)),
        resources=Resources(**resources),
    )


def found(use, *arguments, **facts):
    uses = use if isinstance(use, list) else [use]
    slow = judge.slowdown(judge.Job([rank(n, uses, *arguments, **facts) for n in range(4)]))
    assert (slow.code, slow.ranks) == ("loader-bound", ())
    return slow


@pytest.mark.parametrize(
    ("facts", "fix"),
    [
        ({"cpu": 0.6}, "raise num_workers to 2. Steps can get up to 2.5 times"),
        ({"cpu": 0.6, "cpus": 2, "cpus_used": 1.3}, "to 1. Steps can get up to 1.5 times"),
        ({"cpu": 0.6, "cpus": 1, "cpus_used": 0.6}, "to 1. Steps can get up to 1.7 times"),
        ({"cpu": 0.6, "cpus": 1, "cpus_used": 1.0}, "would not help on 1 CPU a rank"),
        ({}, "to 2. Steps can get up to 2.5 times as fast, if the storage keeps up"),
    ],
)
def test_a_loader_without_workers(facts, fix):
    slow = found(loader(), **facts)
    assert "has no workers" in slow.details[0] and slow.line == 88 and fix in slow.fix


@pytest.mark.parametrize(
    ("count", "doing", "resources", "said", "fix"),
    [
        (2, {"computing": 1}, {}, "compute", "to 5. Steps can get up to 2.5 times"),
        (2, {}, {"cpus": 2}, "wait for I/O", "keeps up. If it does not, copy the data"),
        (2, {"computing": 1}, {"quota": 2.0, "cpus_used": 2}, "compute", "not help on 2 CPUs"),
        (6, {"computing": 1}, {"cpus_used": 7.9}, "compute", "on 8 CPUs a rank: ask for 16"),
        (2, {"computing": 0.5, "queued": 0.5}, {"cpus": 2}, "queue", "--cpus-per-task=4"),
    ],
)
def test_too_few_workers_or_cpus(count, doing, resources, said, fix):
    slow = found(loader(workers=count), workers(count, **doing), **resources)
    assert said in slow.details[0] and slow.line == 88 and fix in slow.fix


@pytest.mark.parametrize(
    ("count", "doing", "fix"),
    [
        (2, {"at_lock": 0.7}, "queue at that lock"),
        (4, {"at_disk": 0.9}, "the node's own disk"),
        (8, {}, "the node's own disk"),
        (4, {"computing": 0.3, "queued": 0.7, "threads": 8}, "give each worker one thread"),
        (4, {"later_batch": 0.01}, "a few large tensors"),
    ],
)
def test_where_more_workers_would_not_help_no_gain_is_promised(count, doing, fix):
    slow = found(loader(workers=count), workers(count, **doing))
    assert fix in slow.fix and "raise num_workers" not in slow.fix and "times" not in slow.fix


RESTARTS = {"workers": 2, "epochs": 21, "starts": 20, "waited_at_starts": 60}


def test_workers_that_start_again_in_each_epoch():
    slow = found(loader(**RESTARTS), workers(2, first_batch=3.0, later_batch=0.001))
    assert "3.0 s to start" in slow.details[0]
    assert "persistent_workers=True" in slow.fix and "2.5 times" in slow.fix


@pytest.mark.parametrize(("is_persistent", "batch"), [(True, 0.001), (False, 2.9)])
def test_a_slow_start_that_persistent_workers_would_not_mend(is_persistent, batch):
    slow = found(loader(**RESTARTS, is_persistent=is_persistent), workers(2, later_batch=batch))
    assert "make epochs longer" in slow.fix and "times" not in slow.fix


@pytest.mark.parametrize(
    ("stream", "worker_use", "fix"),
    [
        ({"workers": 4}, workers(1, active=0.25), "at least 3 shards a rank. More workers alone"),
        ({"workers": 1, "shards": 1}, workers(1), "3 shards a rank, with num_workers at 3"),
        ({"workers": 1, "shards": 64}, workers(1), "raise num_workers to 3"),
        ({"workers": 1}, workers(1), "each worker reads only its own part"),
        ({}, None, "raise num_workers to 1. Steps can get up to 1.7 times"),
    ],
)
def test_a_stream(stream, worker_use, fix):
    assert fix in found(loader(is_stream=True, **stream), worker_use).fix


def test_another_loaders_workers_do_not_count():
    validation = loader(1, site=Frame("/job/train.py", 70, "validate"), seconds=50, waited=40)
    uses = [loader(workers=8, seconds=50, waited=0), validation]
    slow = found(uses, workers(8), share=0.4, cpu=0.4, workers=8)
    assert "has no workers" in slow.details[0] and "train.py:70" in slow.details[1]
    assert "to 4. Steps can get up to 1.7 times" in slow.fix


def test_a_librarys_collator_is_named_at_the_users_loop():
    lines = (Line(None, PAD, True, 30), Line(DECODE, None, False, 2))
    slow = found(loader(workers=1), workers(1, computing=1, lines=lines))
    assert slow.line == 40 and "collate_fn, not the dataset: pad in transformers" in slow.details[1]


@pytest.mark.parametrize(("others_batch", "blamed"), [(0.19, ()), (0.02, (0,))])
def test_a_rank_is_blamed_only_if_its_workers_are_slower_than_the_others(others_batch, blamed):
    use = [loader(workers=2)]
    ranks = [
        rank(0, use, workers(2)),
        rank(1, use, workers(2, later_batch=others_batch), share=0.0, waited=0.6),
    ]
    slow = judge.slowdown(judge.Job(ranks))
    assert (slow.code, slow.ranks) == ("loader-bound", blamed)


def test_a_rank_that_queues_while_it_decodes_does_not_wait_for_storage():
    slow = found(loader(), cpu=0.25, cpus=1, cpus_used=0.4, queued=0.5)
    assert "computes" in slow.details[0] and "storage" not in slow.fix

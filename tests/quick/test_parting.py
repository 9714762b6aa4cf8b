"""Where the ranks' calls part, which side is odd, and what the script's source says of a line."""

import signal
import textwrap

import pytest

from rankbind.watch.collect import source
from rankbind.watch.evidence import UNDER_ANY, UNDER_RANK, Frame
from support.evidence import (
    CORRUPT,
    STEP,
    blamed,
    call,
    ended,
    group,
    still,
    text,
    verdict,
    waiting,
)

MISMATCH = "collective-mismatch"
LOOP = [STEP] * 12
GATHER = call(30, "all_gather")
BARRIER, OTHER_BARRIER = call(50, "barrier", 0), call(52, "barrier", 0)
ONLY_ON_ONE = call(61, size=1, condition=UNDER_RANK)


def job(*histories):
    return [waiting(rank, calls, size=len(histories)) for rank, calls in enumerate(histories)]


@pytest.mark.parametrize(
    ("histories", "culprits", "line"),
    [
        ([[*LOOP, ONLY_ON_ONE], [*LOOP, STEP]], (0,), 61),
        ([[*LOOP, ONLY_ON_ONE], [*LOOP, BARRIER]], (0,), 61),  # only the source can tell
        ([[*LOOP, STEP], [*LOOP, BARRIER]], (1,), 41),  # it has left the loop
        ([[GATHER, STEP] * 5, [*[GATHER, STEP] * 4, GATHER, GATHER]], (1,), 41),  # it skips
        ([[*LOOP, BARRIER], [*LOOP, GATHER]], (), None),  # nothing tells
        ([[*LOOP, STEP], [*LOOP, call(41, size=9)]], (1,), 41),
        ([[*LOOP, call(41, size=7)], [*LOOP, call(41, size=9)]], (), 41),
        ([[*LOOP, STEP], [*LOOP, call(41, size=9)], [*LOOP, STEP]], (1,), 41),
        ([[*LOOP, BARRIER], [*LOOP, GATHER], [*LOOP, GATHER]], (0,), 50),
    ],
)
def test_the_odd_side(histories, culprits, line):
    found = verdict(job(*histories))
    assert (found.code, found.ranks, found.line) == (MISMATCH, culprits, line)
    assert {rank for site in found.sites for rank in site.ranks} == set(range(len(histories)))


def test_the_fault_is_in_a_call_that_finished():
    saving = call(22, "barrier", 0, condition=UNDER_RANK)
    found = verdict(job([*LOOP, saving, BARRIER], [*LOOP, BARRIER, STEP]))
    assert (found.ranks, found.line) == ((0,), 22)
    assert "after 12 calls in step" in found.evidence


def test_an_extra_call_that_no_later_one_shows():
    extra = call(61, condition=UNDER_RANK)
    ranks = [waiting(0, [*LOOP, extra, *LOOP], size=2), ended(1, 0, calls=LOOP * 2, size=2)]
    assert (blamed(ranks), verdict(ranks).line) == ((MISMATCH, (0,)), 61)


def test_a_call_after_the_others_have_ended():
    def with_last(last):
        return blamed([waiting(0, [*LOOP, last], size=2), ended(1, 0, calls=LOOP, size=2)])

    assert with_last(ONLY_ON_ONE) == (MISMATCH, (0,))
    assert with_last(STEP) == with_last(BARRIER) == ("rank-left", (1,))


@pytest.mark.parametrize(
    "earlier",
    [
        ([BARRIER], [OTHER_BARRIER]),  # the two arms of `if rank == 0`
        ([BARRIER, OTHER_BARRIER], [OTHER_BARRIER, BARRIER]),  # a root that takes turns
        ([STEP, STEP], [call(70), call(70)]),  # Join's shadow of the loop
    ],
)
def test_healthy_differences_do_not_hide_a_later_fault(earlier):
    first, second = ([*LOOP, *own] for own in earlier)
    stuck = [waiting(0, [*first, STEP], size=2), still(1, second, size=2)]
    assert blamed(stuck) == ("rank-stuck", (1,))
    assert blamed([stuck[0], ended(1, calls=second, size=2, error=CORRUPT)]) == (
        "rank-failed",
        (1,),
    )
    assert blamed(job([*first, STEP, STEP], [*second, STEP, ONLY_ON_ONE])) == (MISMATCH, (1,))


@pytest.mark.parametrize("end", [{"error": CORRUPT}, {"status": -signal.SIGABRT}])
def test_an_error_after_a_mismatch_is_its_effect(end):
    ranks = [still(0, [*LOOP, ONLY_ON_ONE], size=2), ended(1, calls=[*LOOP, STEP], size=2, **end)]
    assert blamed(ranks) == (MISMATCH, (0,))
    assert "on rank 1 is only the effect" in text(ranks)


def test_a_mismatch_long_ago_explains_no_error():
    first, second = [call(41, size=9), *LOOP], [STEP, *LOOP]
    ranks = [still(0, first, size=2), ended(1, calls=second, size=2, error=CORRUPT)]
    assert blamed(ranks) == ("rank-failed", (1,))


def test_a_mismatch_in_a_clean_up_is_the_effect_of_the_exception():
    tidying = call(50, "barrier", 0, is_handling=True)
    ranks = job([*LOOP, STEP], [*LOOP, tidying])
    ranks[1] = ranks[1]._replace(held=CORRUPT)
    assert (blamed(ranks), verdict(ranks).line) == (("rank-failed", (1,)), 88)


def test_waits_in_different_groups():
    def rank(number, first, second):
        groups = (group(first, (0, 2, 1), "1/1"), group(second, (0, 2, 1), "1/2"))
        return waiting(number, groups=groups, size=2)

    ranks = [rank(0, [*LOOP, STEP], [BARRIER]), rank(1, LOOP, [BARRIER, OTHER_BARRIER])]
    assert blamed(ranks) == (MISMATCH, (1,))
    assert "train.py:41" in text(ranks) and "train.py:52" in text(ranks)


def test_receives_that_wait_for_each_other_blame_nobody():
    def receiving(rank):
        channel = group([call(9, "recv")], (0, 2, 1), f"1/0:{1 - rank}>{rank}")
        return waiting(rank, groups=(channel,), size=2)

    assert blamed([receiving(0), receiving(1)]) == (MISMATCH, ())


def test_a_mismatch_among_ten_thousand_ranks_is_a_few_lines():
    usual = waiting(0, [*LOOP * 5, STEP], size=10_000)
    ranks = [usual._replace(rank=rank) for rank in range(10_000)]
    ranks[7777] = waiting(7777, [*LOOP * 5, ONLY_ON_ONE], size=10_000)
    assert blamed(ranks) == (MISMATCH, (7777,))
    assert len(text(ranks).splitlines()) == 5


@pytest.mark.parametrize(
    ("script", "condition"),
    [
        ("if rank == 0:\n    HERE()", UNDER_RANK),
        ("if not dist.get_rank():\n    for _ in x:\n        HERE()", UNDER_RANK),
        ("if accelerator.is_main_process and done:\n    HERE()", UNDER_RANK),
        ("if os.environ['RANK'] == '0':\n    HERE()", UNDER_RANK),
        ("if args.local_rank in [-1, 0]:\n    HERE()", UNDER_RANK),
        ("def save():\n    if rank != 0:\n        return\n    HERE()", UNDER_RANK),
        ("x = HERE() if rank == 0 else None", UNDER_RANK),
        ("if rank == 0:\n    HERE()\nelse:\n    HERE(None)", ""),
        ("if rank in members:\n    HERE()", UNDER_ANY),
        ("if local_rank != -1:\n    HERE()", UNDER_ANY),
        ("if loss > 3:\n    HERE()", UNDER_ANY),
        ("if __name__ == '__main__':\n    HERE()", ""),
        ("if rank == 0:\n    pass\nHERE()  # if rank == 0", ""),
        ("HERE(", ""),
    ],
)
def test_conditions(script, condition, tmp_path):
    path = tmp_path / "train.py"
    path.write_text(textwrap.dedent(script))
    line = 1 + next(n for n, row in enumerate(script.splitlines()) if "HERE" in row)
    assert source.condition([Frame(str(path), line, "main")]) == condition

"""What a GPU's Xids and throttled time add to the judge's findings."""

import pytest

from rankbind.machine.health import Health, Throttle, Xid
from rankbind.watch import judge
from rankbind.watch.evidence import Error
from rankbind.watch.judge import hardware
from support.evidence import CORRUPT, LOADING, ended, training, waiting

GPU = "0000:4e:00.0"
HIT = Error("RuntimeError", "CUDA error: uncorrectable ECC error encountered", LOADING)


def verdict(*ranks):
    job = judge.Job(ranks, 0, stall=3)
    return hardware.with_xids(job, judge.verdict(job))


def reporting(number):
    return Health(xids=(Xid(GPU, number),))


@pytest.mark.parametrize("number", [31, 94, 999])
def test_an_xid_that_needs_no_reset_leaves_the_word_to_the_scripts_exception(number):
    found = verdict(waiting(0), ended(2, error=CORRUPT, health=reporting(number)))
    assert (found.code, found.ranks, found.fix) == ("rank-failed", (2,), "correct that error")
    assert f"GPU {GPU} on node02 reports Xid {number}" in found.text()


def test_the_xid_of_a_rank_that_is_not_blamed_is_left_out():
    assert "Xid" not in verdict(waiting(0, health=reporting(31)), ended(2, error=CORRUPT)).text()


def test_a_contained_memory_error_needs_only_another_run():
    found = verdict(waiting(0), ended(2, error=HIT, health=reporting(94)))
    assert (found.code, "run the job again" in found.fix) == ("rank-failed", True)


def test_only_lasting_throttling_explains_a_slow_rank():
    def sentence(share):
        return hardware.throttling(
            training(0, health=Health((), (Throttle(GPU, "heat", share, 60),)))
        )

    assert sentence(0.02) == ""
    assert sentence(0.4) == f"GPU {GPU} was slowed by heat for 40% of the last 60 s."

"""The graders of tests/cases/ notice what they are meant to."""

from dataclasses import replace

import pytest

from support import cases
from support.cases import PARTLY, RIGHT, SILENT, WRONG

(FAULT,) = cases.select(cases.HANGS, ["prefetch_thread_dies"])
HEALTHY = cases.Healthy("healthy/idle_rank")
SITE = f"{FAULT.script.name}:{FAULT.lines[0]}"
VERDICT = {
    "code": "rank-stuck",
    "severity": "warning",
    "ranks": [1],
    "message": f"a thread died of KeyError at {SITE}",
}
CLEAN = cases.Outcome(0, "WHOLE\nWHOLE\n", "", {}, {"weights.pt": "a"}, 1)


@pytest.mark.parametrize(
    ("change", "grade"),
    [
        ({}, RIGHT),
        ({"ranks": []}, PARTLY),
        ({"code": "no-progress"}, PARTLY),
        ({"message": f"a thread died of KeyError at {SITE}0"}, PARTLY),
        ({"message": f"KeyError at {SITE}"}, PARTLY),  # "thread" is only in the script's name
        ({"ranks": [0, 1]}, WRONG),
        ({"fix": "check the network"}, WRONG),
        ({"code": "not-watched"}, SILENT),
    ],
)
def test_a_verdicts_grade(change, grade):
    outcome = replace(CLEAN, status=124, report={"findings": [VERDICT | change]})
    assert cases.grade(FAULT, outcome)[0] == grade


@pytest.mark.parametrize(
    ("change", "is_harmed"),
    [
        ({"stdout": "WHOLEWHOLE\n\n"}, False),
        ({"stderr": "rankbind: warning [shared-cpus]: two ranks\n  share one.\n"}, False),
        ({"status": 124}, True),
        ({"stdout": "WHOLE\n"}, True),
        ({"stderr": "Traceback\n"}, True),
        ({"files": {"weights.pt": "b"}}, True),
        ({"report": {"findings": [VERDICT]}}, True),
    ],
)
def test_harm_to_a_healthy_job(change, is_harmed):
    assert bool(cases.harms(HEALTHY, replace(CLEAN, **change), CLEAN)) == is_harmed

"""--watch as a black box, on every script of tests/cases/. The answers are model-labelled."""

from dataclasses import replace

import pytest

from rankbind.findings.catalogue import SLOWDOWNS
from support import cases
from support.needs import need, need_modules
from support.reported import REPORTS


def each(table):
    return pytest.mark.parametrize("case", table, ids=lambda case: case.name)


def need_all_of(case):
    need_modules(*case.modules)
    if case.torch and case.lacks():
        pytest.skip(case.lacks())  # even with REQUIRE_LABS, since the tests pin an older torch
    need(not case.lacks(), case.lacks())


@each(cases.HANGS + REPORTS)
def test_the_cause_is_named(case):
    need_all_of(case)
    outcome = cases.run(case, stall=4, hang_timeout=5)
    assert cases.grade(case, outcome) == (cases.RIGHT, ""), outcome.stderr


@each(cases.HEALTHY)
def test_a_healthy_job_is_left_alone(case):
    need_all_of(case)
    watched = cases.run(case, stall=3, hang_timeout=4)
    plain = cases.run(case, watch=False) if case.looks_at_itself else None
    # Beside other tests any job may truly be slow, so only the benchmark holds that against it.
    crowded = replace(case, allowed=(*case.allowed, *(() if case.status else SLOWDOWNS)))
    assert cases.harms(crowded, watched, plain) == [], watched.stderr


def test_every_script_has_its_answer():
    faults = cases.HANGS + REPORTS
    scripts = {case.script for case in faults + cases.HEALTHY if not case.module}
    assert scripts == set(cases.FOLDER.glob("*/*.py"))
    assert [case.name for case in faults if not case.lines] == []

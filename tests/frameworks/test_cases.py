"""--watch as a black box, on the scripts of tests/cases/. The answers are model-labelled."""

from dataclasses import replace

import pytest

from rankbind.findings.catalogue import SLOWDOWNS
from support import cases
from support.needs import combinations, need, need_modules
from support.reported import REPORTS

# Those that need no kernel's result, and nothing that NCCL lacks, such as a receive from any rank.
NCCL_FAULTS = cases.select(
    cases.HANGS + REPORTS,
    """broadcast_from_itself ddp_oom_skip ddp_uneven_shards fsdp_state_on_main too_many_calls
    barrier_after_return both_send_first early_stop_and_exit group_on_some_ranks
    groups_in_another_order metric_changes_type""".split(),  # noqa: SIM905
)
NCCL_HEALTHY = cases.select(
    cases.HEALTHY,
    """batched_ring different_lines group_made_again idle_rank pending_while_working
    rank_0_evaluates subgroups uneven_sizes""".split(),  # noqa: SIM905
)
# These scripts take turns with gloo and NCCL. ALL_CASES=1 runs each with both.
WITH_NCCL = (NCCL_FAULTS + NCCL_HEALTHY)[::2]
# Each of these differs little from another script, and runs only with ALL_CASES=1.
NEAR_TWINS = cases.select(
    cases.HANGS + REPORTS + cases.HEALTHY,
    """best_model_by_own_score early_stop_on_own_loss loss_key_missing metric_on_rank_0
    zero_save_on_rank_0 accelerate_script""".split(),  # noqa: SIM905
)


def with_gloo(table):
    usual = [case for case in table if case not in WITH_NCCL + NEAR_TWINS]
    return each(combinations(table, usual))


def with_nccl(table):
    return each(combinations(table, [case for case in table if case in WITH_NCCL]))


def each(table):
    return pytest.mark.parametrize("case", table, ids=lambda case: case.name)


def need_all_of(case):
    need_modules(*case.modules)
    if case.torch and case.lacks():
        pytest.skip(case.lacks())  # even with REQUIRE_LABS, since the tests pin an older torch
    need(not case.lacks(), case.lacks())


@with_gloo(cases.HANGS + REPORTS)
def test_the_cause_is_named(case):
    need_all_of(case)
    outcome = cases.run(case, stall=4, hang_timeout=5)
    assert cases.grade(case, outcome) == (cases.RIGHT, ""), outcome.stderr


@with_gloo(cases.HEALTHY)
def test_a_healthy_job_is_left_alone(case):
    need_all_of(case)
    watched = cases.run(case, stall=3, hang_timeout=4)
    plain = cases.run(case, watch=False) if case.looks_at_itself else None
    if any(found["code"] in set(SLOWDOWNS) - set(case.allowed) for found in watched.findings):
        # Other tests may truly have slowed this job for a moment. A false warning comes again.
        assert cases.harms(replace(case, allowed=(*case.allowed, *SLOWDOWNS)), watched, plain) == []
        watched = cases.run(case, stall=3, hang_timeout=4)
    assert cases.harms(case, watched, plain) == [], watched.stderr


@with_nccl(NCCL_FAULTS)
def test_the_cause_is_named_under_nccl_too(case):
    test_the_cause_is_named(replace(case, on_nccl="2.11"))


@with_nccl(NCCL_HEALTHY)
def test_a_healthy_job_is_left_alone_under_nccl_too(case):
    # These scripts sleep and launch no kernels, so their GPUs do idle for the host.
    allowed = (*case.allowed, "host-bound")
    test_a_healthy_job_is_left_alone(replace(case, on_nccl="2.11", allowed=allowed))


def test_every_script_has_its_answer():
    faults = cases.HANGS + REPORTS
    scripts = {case.script for case in faults + cases.HEALTHY if not case.module}
    assert scripts == set(cases.FOLDER.glob("*/*.py"))
    assert [case.name for case in faults if not case.lines] == []

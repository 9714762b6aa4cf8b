"""Whom `inspect` blames, from what the hosts have seen."""

import pytest

from rankbind.base import codec
from rankbind.diagnose.inspect import looks, whole_job
from rankbind.diagnose.inspect.parts import HostPart
from rankbind.diagnose.inspect.whole_job import Coverage
from rankbind.watch import stacks
from rankbind.watch.evidence import Frame
from support.inspected import parts


def blamed(hosts, coverage):
    (job,) = whole_job.join(hosts, coverage, 0.5)
    return [(finding.code, *finding.ranks) for finding in job.findings]


WHOLE = Coverage(["n0", "n1", "n2"], {}, is_allocation=True)


@pytest.mark.parametrize(
    ("layout", "findings"),
    [
        ("ww wl ww", [("rank-stuck", 3)]),
        ("lw ww wl", [("rank-stuck", 0, 5)]),
        ("ww ww ww", []),
        ("wl ll ll", []),  # one rank at a barrier while the others work
        ("wm wl ww", []),
        ("ww bb ww", []),
        ("ww ?l ww", []),
        ("ws wl ww", [("rank-stuck", 1)]),  # the stopped rank explains the rest
        ("ss ss ss", [("all-stuck",)]),
        ("ww w- wl", [("rank-missing", 3)]),
        ("ww -- ww", [("rank-missing", 2, 3)]),
    ],
)
def test_blame(layout, findings):
    assert blamed(parts(layout), WHOLE) == findings


def test_ranks_out_of_sight_are_not_called_missing_and_nobody_is_blamed_for_them():
    silent = Coverage(["n0", "n2"], {"n1": "waited 20 s"}, is_allocation=True)
    assert blamed(parts("wl -- ww", 3), silent) == []
    assert whole_job.silent_hosts(silent)[0].message == "n1 did not answer (waited 20 s)."
    (job,) = whole_job.join(parts("ww -- ww", 3), Coverage(["n0", "n2"], {}), 0.5)
    assert (job.findings, job.unseen) == ([], [2, 3])


def test_one_host_knows_that_a_rank_is_missing_but_not_always_which():
    (job,) = whole_job.join(parts("w- --"), Coverage(), 0.5)
    assert "1 rank of unknown number" in job.findings[0].message
    assert job.findings[0].ranks == ()


def test_two_alike_jobs_stay_two():
    jobs = whole_job.join([*parts("ww ww ww"), *parts("ww ww ww")], WHOLE, 0.5)
    assert [len(job.ranks) for job in jobs] == [6, 6]


def test_a_hosts_part_survives_the_wire():
    sent = parts("wl s?")
    assert codec.decode(list[HostPart], codec.encode(sent)) == sent


TORCH = "/venv/lib/python3.11/site-packages/torch"


@pytest.mark.parametrize(
    ("inner", "source", "shown", "waits"),
    [
        ([], "time.sleep(9)", "main", False),
        ([], "print(loss.item())", "item", True),
        ([], "world.Allreduce(own, total)", "Allreduce", True),
        ([Frame(f"{TORCH}/distributed/distributed_c10d.py", 9, "gather")], "", "gather", True),
        ([Frame(f"{TORCH}/_tensor.py", 9, "Tensor.backward")], "", "backward", True),
        ([Frame("/lib/python3.11/multiprocessing/connection.py", 9, "recv")], "", "main", False),
    ],
)
def test_a_place_is_the_users_line_and_the_call_that_waits(inner, source, shown, waits, tmp_path):
    (tmp_path / "train.py").write_text(source)
    site = looks.site_of([*inner, Frame(str(tmp_path / "train.py"), 1, "main")])
    assert (stacks.place(site.stack, site.kind), bool(site.kind)) == (
        f"{shown} (train.py:1)",
        waits,
    )

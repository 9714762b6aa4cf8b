"""Memory that grows, its healthy look-alikes, and the kernel's figures."""

import math

import pytest

from rankbind.watch import judge
from rankbind.watch.collect.usage import free_memory, job_cgroup
from rankbind.watch.evidence import Resources
from rankbind.watch.hook.facts import TorchState
from rankbind.watch.hook.facts_loader import Loader, LoaderUse
from rankbind.watch.hook.growth import Series
from support.evidence import cut_off, ended, text, training

GIB = 1 << 30


def growth(gib_at, seconds=1000, limit=64):
    """`gib_at` takes the part of the run that has passed."""
    series = Series()
    for now in range(0, seconds + 1, 2):
        series.add(now, int(GIB * gib_at(now / seconds)))
    return series.growth(limit * GIB)


def leak(part):
    return 2 + 4 * part


def remark(*ranks):
    return next((f for f in judge.remarks(judge.Job(ranks)) if f.code == "memory-growth"), None)


@pytest.mark.parametrize(
    "course",
    [
        leak,
        lambda part: 2 + 8 * max(part - 0.45, 0),  # it begins late
        lambda part: leak(part) + 3 * (part * 50 % 1),  # under the peaks of each epoch
        lambda part: 2 + int(part * 10) / 2,  # once an epoch
    ],
)
def test_leaks(course):
    found = remark(*(training(n, resources=Resources(memory=growth(course))) for n in (0, 1)))
    assert found.ranks == () and found.evidence == "the ranks' host memory grows steadily"


@pytest.mark.parametrize(
    "course",
    [
        lambda part: 2,
        lambda part: leak(min(part, 0.3)),  # a cache that is full
        lambda part: leak(min(part, 0.8)),
        lambda part: 6 - 4 * math.exp(-3 * part),  # a cache that is hit more and more
        lambda part: 2 + 4 * (part * 3.9 % 1),  # freed after each epoch
        lambda part: 2 + 4 * (part > 0.9),  # one large allocation
        lambda part: 2 + 0.05 * part,
    ],
)
def test_healthy_courses(course):
    assert remark(ended(0, 0, resources=Resources(memory=growth(course)))) is None


@pytest.mark.parametrize(
    ("seconds", "limit", "epochs", "is_said"),
    [(60, 64, 2, False), (60, 7, 1, True), (1000, 64, 1, False), (1000, 64, 2, True)],
)
def test_a_running_job_is_given_time_to_fill_a_cache(seconds, limit, epochs, is_said):
    resources = Resources(memory=growth(leak, seconds, limit))
    loader = Loader(uses=(LoaderUse(0, epochs=epochs),))
    assert bool(remark(training(0, resources=resources, loader=loader))) == is_said
    assert remark(ended(0, 0, resources=resources, loader=loader))


def test_one_ranks_device():
    found = remark(training(0), training(1, torch_state=TorchState(device_memory=growth(leak))))
    assert found.ranks == (1,) and "GPU memory" in found.evidence
    assert "full in 4 h" in found.details[-1]


def test_growth_in_workers_has_its_own_fix():
    found = remark(training(0, resources=Resources(memory=growth(leak), worker_memory=3 * GIB)))
    assert "NumPy or Arrow" in found.fix


def test_the_verdict_on_a_killed_rank_recalls_it():
    killed = ended(0, -9, resources=Resources(memory=growth(leak)))
    assert "host memory had grown steadily" in text([killed, cut_off(1)])
    assert "grown" not in text([ended(0, -9), cut_off(1)])


@pytest.mark.parametrize(
    ("path", "job"),
    [
        ("/slurmstepd.scope/job_7/step_0/user/task_0", "/slurmstepd.scope/job_7"),
        ("/slurm/uid_1000/job_7/step_batch", "/slurm/uid_1000/job_7"),
        ("/lsf/cluster/job.7.1234", "/lsf/cluster/job.7.1234"),
        ("/pbs_jobs.service/jobid/7.server", "/pbs_jobs.service/jobid/7.server"),
        ("/user.slice/user-1000.slice/session-3.scope", ""),
    ],
)
def test_only_a_jobs_own_cgroup_gives_its_peak(path, job):
    parts = path.split("/")
    assert job_cgroup(["/".join(parts[:n]) for n in range(len(parts), 0, -1)]) == job


def test_cached_files_count_as_free(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text("MemAvailable:   100 kB\n")
    (tmp_path / "memory.stat").write_text("anon 3000\nfile 6000\nshmem 1000\n")
    for limit, free in (("10000", 6000), ("max", 102400)):
        (tmp_path / "memory.max").write_text(limit)
        assert free_memory([str(tmp_path)], str(tmp_path)) == free

"""What the record adds up, and what each view of `rankbind report` says, on made-up jobs."""

import itertools
import json
import os
import random
import re
import time
from xml.etree import ElementTree

import pytest

from rankbind.cli.report import chart_data, compare, jobs, picture, request, wording
from rankbind.cli.report.jobs import Entry
from rankbind.watch import record as records
from rankbind.watch import record_file
from rankbind.watch.driver.output import Output
from rankbind.watch.evidence import Resources
from rankbind.watch.hook.facts import Files, ReadFile
from rankbind.watch.record import Allocation, runs, totals
from rankbind.watch.time_split import Split
from support import docs
from support.local import PROJECT, rankbind, succeeded
from support.made_up_jobs import SETUP, START, MadeUpJob, line, overnight, step, store


def as_json(record):
    return json.loads(record_file.render(record))


def report(*words, **keywords):
    return succeeded(rankbind("report", *words, **keywords)).stdout


def flat(text):
    return " ".join(text.split())


def requeued():
    """A hang and a restart, 1,000 s in the queue, and a run on twice as slow a GPU."""
    first = MadeUpJob().start(30, imports=20.0).train(100, step(idle=0.5, lines=[line(7, 0.5)]))
    first.end_attempt("hung", after=60).now += 4
    first = first.start(10).train(50, step(idle=0.5, lines=[line(7, 0.5)])).end("requeued", after=6)
    second = MadeUpJob(at=1260, requeues=1).start(40, fetching=25.0, batches=152)
    return runs.continued(first, second.train(25, step(2.0, idle=0.0)).end(after=3))


# The record


def test_all_the_time_is_accounted_for_across_restarts_and_requeues():
    whole = as_json(requeued())
    assert whole["spent"] == {"starting": 84, "stepping": 200, "stalled": 60, "ending": 9}
    assert whole["steps"] == {"count": 178, "seconds": 1}
    assert whole["device_idle"] == whole["ranks"][3]["device_idle"] == 0.375
    assert [(x["file"], x["line"], x["share"]) for x in whole["lines"]] == [
        ("/job/train.py", 7, 0.375)
    ]
    text = " ".join(wording.accounts(requeued()))
    assert "It ran for 6 min (0.2 node-hours). 178 steps of 1.00 s took 57% of that" in text
    assert "fetching 152 batches without a step 25 s, imports 20 s, the rest 39 s" in text
    assert "queued for 17 min" in text


def test_a_record_that_is_taken_apart_and_continued_again_is_the_same():
    again = runs.continued(*records.parted(requeued()))
    assert as_json(again) == as_json(requeued())


def test_without_an_accelerator_or_steps_nothing_is_made_up():
    assert as_json(MadeUpJob().start().train(10).end())["device_idle"] is None
    whole = as_json(MadeUpJob().start().end("failed", after=9))
    assert whole["steps"] == {"count": 0, "seconds": None}
    assert whole["spent"] == {"starting": 9, "stepping": 0, "stalled": 0, "ending": 0}


def test_a_host_that_runs_ahead_does_not_lengthen_the_steps():
    made = MadeUpJob(ranks=2).start(40)
    splits = {rank: Split(0, 0, 0, own, steps=11) for rank, own in enumerate((10.0, 40.0))}
    made.record = records.with_splits(made.record, made.ranks, splits, START + 50)
    assert totals.of_job(made.end(after=15))[:4] == (40, 10, 0, 5)


def test_whole_seconds_cut_no_steps_off():
    spent = totals.of_job(MadeUpJob().start(5).train(9, step(0.3)).end())
    assert (spent.stepping, spent.seconds) == pytest.approx((2.7, 7))


def test_a_backup_leader_counts_no_time_twice(tmp_path):
    made = MadeUpJob().start().train(100, step(0.3, 0.7, lines=[line(5, 0.7)]))
    output = Output([str(store(tmp_path, made.record))], lambda: None, lambda: False, lambda: None)
    made.record = output.stand_in(True, lost_ago=0)
    record = made.train(0).train(30).end()
    assert [row.seconds for row in record.ranks] == pytest.approx([130] * 4)
    assert record.ranks[3].time.loader == record.lines[0].share == pytest.approx(70 / 130)
    assert totals.steps(record).number == 131


def test_work_that_a_restart_repeated():
    made = MadeUpJob().start().train(100).end_attempt("failed").start().train(100)
    assert totals.repeated(made.record) is None
    read = (ReadFile("/job/last.pt", START + 60.0), ReadFile("/job/loss.csv", START + 99.0))
    made.ranks = [rank._replace(files=Files(read=read)) for rank in made.ranks]
    assert totals.repeated(made.train(1).record) == 40
    assert "Restarts repeated 100 s" in " ".join(wording.accounts(made.find("not-resumed").end()))


# One job


def test_each_line_says_what_it_does(tmp_path):
    lines = [line(9, 0.4, "device", through="compute_loss"), line(3, 0.2, "compiles"), line(4, 0.1)]
    saving = {0: step(lines=[*lines, line(20, 0.3, "io", "save")])}
    text = flat(
        report(store(tmp_path, MadeUpJob().start().train(9, step(lines=lines), saving).end()))
    )
    assert "40% train.py:9 in main waits for the GPU, in compute_loss" in text
    assert "20% train.py:3 in main compiles 10% train.py:4 in main computes" in text
    assert "train.py:20 in save sleeps or waits for I/O; 30% on rank 0" in text


def test_a_loader_that_was_not_seen_is_not_called_fast(tmp_path):
    made = MadeUpJob()
    made.ranks = [rank._replace(loader=None) for rank in made.ranks]
    text = flat(report(store(tmp_path, made.start().train(9).end())))
    assert "loader not seen" in text and "No torch DataLoader was seen" in text


def using(resources=None, per_core=1, **keywords):
    made = MadeUpJob(allocation=Allocation(cpus_per_core=per_core), **keywords)
    made.ranks = [rank._replace(resources=resources or rank.resources) for rank in made.ranks]
    return made.start(100).train(3000)


def test_what_to_request():
    advice = request.advice(using().end())
    assert advice.endswith("request 3 CPUs a rank, 8 GiB a node and --time=1:05:00.")
    assert "request" not in request.advice(using().end("failed"))
    assert "request" not in request.advice(using().find("rank-killed").end())
    assert request.advice(using().end("time-limit")).endswith("and more time.")
    assert "--time" not in request.advice(using(job=None).end())


@pytest.mark.parametrize(("per_core", "workers", "cpus"), [(1, 0, 2), (2, 0, 4), (1, 5, 6)])
def test_never_so_few_cpus_that_run_would_warn(per_core, workers, cpus):
    resources = Resources(cpus=8, cpus_used=0.1, workers=workers)
    record = using(resources, per_core, setup=lambda _: SETUP).end()
    assert f"request {cpus} CPUs a rank" in request.advice(record)


def test_the_advice_on_cpus_agrees_with_the_findings():
    starved = using().find("cpu-starved", fix="ask for 12 CPUs a rank (--cpus-per-task=12)")
    advice = request.advice(starved.end())
    assert "request 12 CPUs a rank" in advice and "used" not in advice
    assert "CPU" not in request.advice(using().find("loader-bound", fix="add workers").end())


@pytest.mark.parametrize(("kernel", "advised"), [(0, 5), (6, 8), (40, 40)])
def test_never_less_memory_than_the_kernels_peak(kernel, advised):
    resources = Resources(peak_memory=2 << 30, job_peak_memory=kernel << 30)
    assert f"request {advised} GiB a node" in request.advice(using(resources).end())


def test_gpus_that_were_never_used():
    def advice(used):
        return request.advice(
            using(setup=lambda n: SETUP._replace(gpus_held=4, gpus_used=used(n))).end()
        )

    some = advice(lambda rank: (str(rank % 2), "0"))
    assert "never used 4 of the job's 8 GPUs" in some and "2 GPUs a node" in some
    assert "GPU" not in advice(lambda rank: (f"{rank}a", f"{rank}b"))
    assert "GPU" not in advice(lambda rank: ("0",) if rank else None)


# Two jobs


def yesterday_and_today():
    def setup(every, **more):
        arguments = ("train.py", "--lr", "3e-4", "--log-every", every)
        return lambda _: SETUP._replace(arguments=arguments, **more)

    a = MadeUpJob("4711", setup=setup("100"), first_node=1).start(60)
    a.train(2000, step(0.40, idle=0.02, lines=[line(30, 0.02)]))
    changes = {"torch": "2.14.0", "settings": ("NCCL_ALGO=Tree",)}
    b = MadeUpJob("4712", at=86400, setup=setup("1", **changes), first_node=2).start(60)
    # An edit has moved line 30.
    b.train(2000, step(0.60, idle=0.22, lines=[line(33, 0.02), line(88, 0.2, "io", "log_step")]))
    return a.end(), b.end()


def test_what_differs_between_two_jobs():
    found = compare.as_json(*yesterday_and_today())
    assert found["step_ratio"] == 1.5
    assert [(x["line"], x["seconds"]) for x in found["lines"]] == [(88, 0.2), (33, 0)]
    assert found["changed"]["NCCL_ALGO"] == {"a": None, "b": "Tree"}
    assert set(found["changed"]) == {"hosts", "torch", "arguments", "NCCL_ALGO"}
    back = compare.as_json(*reversed(yesterday_and_today()))
    assert [(x["line"], x["seconds"]) for x in back["lines"]] == [(30, 0), (88, -0.2)]


def test_the_same_job_twice():
    a = yesterday_and_today()[0]
    assert compare.as_json(a, a)["changed"] == {} and not compare.notable_lines(a, a)
    assert "about the same" in compare.verdict(a, a)


def test_pauses_that_the_median_hides():
    a, b = MadeUpJob().start().train(100), MadeUpJob().start().train(100).train(10, step(12.0))
    assert compare.verdict(a.end(), b.end()).endswith("2 s in B, 2.00 times as long.")


def test_a_line_of_one_rank_counts_in_full():
    slow = {2: step(1.5, lines=[line(8, 0.5)])}
    b = MadeUpJob().start().train(10, step(waited=0.5), slow).end()
    assert compare.line_changes(MadeUpJob().start().train(10).end(), b)[0].b == pytest.approx(0.5)


# Many jobs


def sweep(folder):
    """Tasks of one node each. Those on node03 fail, and one record is cut short."""
    for task in range(1, 11):
        made = MadeUpJob(f"26_{task}", 2, first_node=1 + task % 4).start(40)
        made.train(300 if task % 4 == 2 else 3000, step(0.3 + task / 100))
        if task in (2, 6):
            made.find("rank-killed", "rank 1 on node03 was killed by SIGBUS", ranks=[1])
        path = store(
            folder / f"26_{task}/run", made.end("failed" if task in (2, 6) else "finished")
        )
        if task == 10:
            path.write_text(path.read_text()[:900])
        os.utime(path, (START, START + task % 10))
    return sorted(path.relative_to(folder.parent) for path in folder.iterdir())


def test_one_row_a_job_with_failures_first(tmp_path):
    paths = sweep(tmp_path / "logs")
    text = report(*paths, cwd=tmp_path)
    names = re.findall(r"(?m)^\S*(26_\d+)\S*  ", text)
    assert names == [f"26_{task}" for task in (2, 6, 10, 1, 3, 4, 5, 7, 8, 9)]
    assert "damaged: it is cut short" in text and "--exclude=node03" in text
    found = json.loads(report(*paths, *paths, "--json", cwd=tmp_path))
    assert (len(found["jobs"]), len(found["unreadable"])) == (9, 1)
    assert [(bad["host"], bad["jobs"]) for bad in found["bad_hosts"]] == [
        ("node03", ["26_2", "26_6"])
    ]


def test_a_short_path_does_not_garble_its_error(tmp_path):
    (tmp_path / "job").mkdir()
    text = report(
        store(tmp_path / "good.json", MadeUpJob().start().end()), "job", "a", cwd=tmp_path
    )
    assert "it holds no job's record" in text and "cannot read it: No such file" in text


def test_a_folder_hides_no_failure_behind_its_newest_run(tmp_path):
    sweep(tmp_path / "logs")
    text = flat(report("logs", cwd=tmp_path))
    assert text.startswith("Job 26_9: ") and "26_2 failed" in text
    assert "logs holds 9 other runs: 2 failed, 1 cannot be read, 6 finished." in text
    assert "2 failed" in succeeded(rankbind("report", tmp_path / "logs", "--json")).stderr


def test_the_runs_of_a_requeued_job_are_one_job(tmp_path):
    store(tmp_path / "7/first", records.parted(requeued())[0])
    store(tmp_path / "7/second", requeued())
    assert "other run" not in report(tmp_path / "7")
    assert report(tmp_path / "7/first", tmp_path / "7/second").startswith("1 job: 1 finished.")


def test_a_folder_of_report_files(tmp_path):
    for job in "12":
        store(tmp_path / f"{job}.json", MadeUpJob(job).start().end())
    (tmp_path / "config.json").write_text('{"version": 3}')
    assert "holds 1 other run: 1 finished" in flat(report(tmp_path))


def named(faults, code="slow-rank", per_node=2):
    """`faults` has each job's first node, and the rank at fault or None."""
    entries = []
    for number, (node, rank) in enumerate(faults):
        made = MadeUpJob(str(number), 2, per_node, first_node=node).start()
        entries.append(Entry("", (made if rank is None else made.find(code, ranks=[rank])).end()))
    return [bad.host for bad in jobs.bad_hosts(entries)]


def test_a_host_that_keeps_being_at_fault():
    assert named([(1, 1), (1, 1), (1, None)], per_node=1) == ["node02"]
    assert named([(1, 0), (1, 0)], "device-fault") == ["node01"]
    assert named([(1, 0), (1, 0), (1, 0), (2, None), (2, None)], "rank-failed") == ["node01"]


def test_no_host_is_blamed_for_the_scripts_faults():
    assert not named([(1, 0), (2, None), (2, None)])  # once
    assert not named([(1, 0)] * 5, "rank-failed")  # there is no other host
    assert not named([(1, 0)] * 5, "rank-failed", per_node=1)  # always rank 0
    assert not named([(1, 0), (1, 0), (2, 0), (2, 1), (3, 1)])  # everywhere
    chance = random.Random(0)
    assert not named([(n % 50, 1 if chance.random() < 0.1 else None) for n in range(500)])


# The picture


def activities(row):
    return [{name for name, share in cell.items() if share > 0.02} for cell in row.cells]


def test_the_picture_shows_pauses_and_the_culprit():
    made = MadeUpJob(ranks=2, per_node=1).start(5).train(100).train(10, step(3.0))
    chart = chart_data.Chart(made.train(50, step(waited=1.0), {1: step(2.0)}).end())
    innocent, culprit = chart.rows()
    assert activities(innocent) == [{"work"}, {"work", "pause"}, {"work", "wait"}]
    assert activities(culprit)[2] >= {"late"} and "work" not in activities(culprit)[2]
    assert [(row.hosts, row.is_culprit) for row in chart.rows()] == [
        ("node00", False),
        ("node01", True),
    ]
    assert chart.step_times() == [[(5, 105, 1), (105, 135, 3), (135, 235, 2)]]


def test_one_slow_rank_in_ten_thousand_gets_its_own_row():
    made = MadeUpJob(ranks=10_000, per_node=8).start().train(9, step(waited=0.5), {4100: step(1.5)})
    first, *bands = chart_data.Chart(made.end()).rows()
    assert (first.hosts, first.ranks[0], activities(first)) == ("node0512", 4100, [{"late"}])
    assert len(bands) == 32 and not any(row.is_culprit for row in bands)


def test_the_queue_takes_no_room_and_steady_steps_have_no_gaps():
    chart = chart_data.Chart(requeued())
    assert chart.seconds == 353
    assert chart.restarts() == [(190, "restart"), (260, "requeue, 17 min in the queue")]
    old = record_file.read(str(PROJECT / "tests/data/released/0.3.0-report-of-steps.json"))
    stretches = chart_data.Chart(old).stretches
    pairs = itertools.pairwise(stretches)
    assert [a.ended == b.began for a, b in pairs].count(False) == 1  # at the restart


def test_the_picture_of_two_jobs():
    drawing = ElementTree.fromstring(picture.of_two_jobs(*yesterday_and_today(), START))
    text = " ".join(drawing.itertext())
    assert "1.50 times as long" in text and "train.py:88" in text and "node03" in text


def test_the_page_shows_real_output(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        store(tmp_path / "logs/4711", overnight())
        for name, record in zip(("a.json", "b.json"), yesterday_and_today(), strict=True):
            store(tmp_path / name, record)
        tasks = sweep(tmp_path / "sweep")
    time.tzset()
    commands = (["logs/4711"], ["--compare", "a.json", "b.json"], tasks)
    outputs = (f"```text\n{report(*words, cwd=tmp_path)}```" for words in commands)
    page = (PROJECT / "docs/report.md").read_text()
    docs.check_file("docs/report.md", re.sub(r"(?s)```text\n.*?```", lambda _: next(outputs), page))
    report("logs/4711", "--svg", "job.svg", cwd=tmp_path)
    docs.check_file("docs/job.svg", (tmp_path / "job.svg").read_text())

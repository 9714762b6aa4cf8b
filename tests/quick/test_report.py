"""A job's record, and `rankbind report`."""

import json
import os
import signal
import sys
import time
from xml.etree import ElementTree

import pytest

from rankbind.base.errors import RankbindError
from rankbind.cli import report_wording
from rankbind.findings.catalogue import Finding, Location
from rankbind.watch import record as records
from rankbind.watch import record_file, timeline
from rankbind.watch.collect.usage import Usage
from rankbind.watch.driver.output import Output
from rankbind.watch.evidence import Evidence, Frame
from rankbind.watch.hook.facts_loader import Loader
from rankbind.watch.hook.facts_pace import Pace, Window
from rankbind.watch.record import runs, totals
from rankbind.watch.resources import Resources
from support import docs, faults, local
from support.local import PROJECT, rankbind, refused, succeeded

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
RELEASED = PROJECT / "tests/data/released/0.2.0-report.json"
START = 1_790_000_000
PYTHON = (sys.executable, "-c")


def rank(number, seconds, loader=0.0, waited=0.0, has_loader=True, **facts):
    facts = {"cpus": 7, "cpus_used": 2.0, "peak_memory": 3 << 30} | facts
    pace = Pace((Window(seconds, seconds, loader=loader, waited=waited),), {})
    stack = (Frame("/job/train.py", 41, "main"),)
    return Evidence(
        number,
        f"node{number // 2:02}",
        stack=stack,
        pace=pace,
        resources=Resources(**facts),
        loader=Loader(1) if has_loader else None,
    )


def attempt(record, number=0, at=0):
    return records.with_attempt(record, records.Attempt(number, records.clock_time(START + at)))


def job(**facts):
    record = attempt(records.JobRecord("4711", records.clock_time(START)))
    record = records.with_ranks(
        record, [rank(n, 100, 70, 2, **facts) for n in range(4)], START + 100
    )
    return record._replace(ended=records.clock_time(START + 100), end="finished", status=0)


def stored(folder, record):
    record_file.write(str(folder / "record.json"), record_file.render(record))
    return folder / "record.json"


def shown(path, *flags, **keywords):
    return " ".join(succeeded(rankbind("report", path, *flags, **keywords)).stdout.split())


def in_job(number, requeues=0):
    nodes = {"SLURM_JOB_NODELIST": "localhost", "SLURM_JOB_NUM_NODES": 1}
    return {"SLURM_JOB_ID": number, "SLURM_RESTART_COUNT": requeues, **nodes}


def test_a_failure_with_its_line_time_and_log(tmp_path):
    flags = ["--per-node", 2, "--bind", "off", "--watch", "--log-dir", tmp_path / "logs/%j"]
    rankbind("run", *flags, *faults.command("raise", 1), env=faults.TINY_TORCH | in_job(4711))
    (tmp_path / "logs").rename(tmp_path / "moved")
    text = shown(tmp_path / "moved/4711")
    record = json.loads(shown(tmp_path / "moved", "--json"))
    (found,) = record["findings"]
    assert (record["job"], record["end"], record["status"]) == ("4711", "failed", 1)
    assert f"[rank-failed] at {found['at'][11:19]} rank 1 on {found['hosts'][0]} raised" in text
    assert f"ValueError: corrupt sample, at faulty.py:{faults.line_of('raise')}" in text
    with open(text.partition("Log of rank 1: ")[2].split()[0]) as log:
        assert "corrupt sample" in log.read()


def test_percent_signs_without_a_scheduler(tmp_path):
    code = "import os; print(os.environ['RANKBIND_RUN_ID'])"
    result = rankbind("run", "--per-node", 1, "--report", tmp_path / "%%j-%j", *PYTHON, code)
    assert os.listdir(tmp_path) == [f"%j-{succeeded(result).stdout.strip()}"]


@pytest.mark.parametrize("flag", ["--report", "--log-dir"])
def test_a_requeued_job_adds_to_its_own_record(tmp_path, flag):
    def run(number, requeues, status):
        command = ["run", "--per-node", 1, "--watch", flag, tmp_path / "kept"]
        rankbind(*command, *PYTHON, f"exit({status})", env=in_job(number, requeues))
        record = json.loads(shown(tmp_path / "kept", "--json"))
        return record, [(a["number"], a["status"]) for a in record["attempts"]]

    first, _ = run(7, 0, 3)
    assert run(7, 1, 4)[1] == [(0, 3), (1, 4)]
    # A later step of the job adds to a --report file, and has its own folder in a --log-dir.
    statuses = [3, 4, 5, 0] if flag == "--report" else [3, 5, 0]
    assert run(7, 1, 5)[1] == list(enumerate(statuses[:-1]))
    last, attempts = run(7, 2, 0)
    assert attempts == list(enumerate(statuses))
    assert (last["started"], last["end"]) == (first["started"], "finished")
    assert [found["attempt"] for found in last["findings"]] == list(range(len(statuses) - 1))
    assert run(7, 0, 0)[1] == run(8, 1, 0)[1] == [(0, 0)]


def test_a_job_that_runs_and_is_then_killed_outright(tmp_path):
    path = tmp_path / "report.json"
    process = local.start(local.RANKBIND, "run", "--report", path, "sleep", 600)
    local.wait_until(path.exists, "the record")
    assert "running as of" in shown(path)
    process.send_signal(signal.SIGKILL)
    local.finish(process)
    left = json.loads(path.read_text())
    assert left["status"] is left["ended"] is left["end"] is None
    later = report_wording.moment(left["updated"]).timestamp() + 3600
    assert "killed outright" in report_wording.heading(record_file.read(str(path)), later)


def test_a_full_disk_harms_neither_the_job_nor_the_old_file(tmp_path):
    if local.run("unshare", "-m", "mount", "-t", "tmpfs", "none", tmp_path).returncode:
        pytest.skip("cannot mount a small file system")
    script = f"""
        mount -t tmpfs -o size=16k none {tmp_path}; cd {tmp_path}
        echo old > report.json; head -c 64k /dev/zero > filler 2>/dev/null
        rankbind run --report report.json sh -c 'sleep 1; echo trained'
        echo $? $(ls) $(cat report.json)"""
    result = local.run("unshare", "-m", "sh", "-c", script)
    assert result.stdout == "trained\n0 filler report.json old\n"
    assert result.stderr.count("cannot write the report report.json: No space left") == 1


def test_a_childs_cpu_and_memory_count():
    work = "x = b'x' * (200 << 20)\nwhile True: pass"
    process = local.start("timeout", 300, *PYTHON, work)
    with local.running(process):
        usage = Usage(process.pid)

        def measured():
            usage.look()
            pace = usage.describe()
            return pace.peak_memory > 200 << 20 and pace.cpus_used > 0.05 and pace

        pace = local.wait_until(measured, "the child's use to show")
    assert pace.peak_memory < 250 << 20 and pace.cpus_used < 1.2


def test_a_loader_that_was_not_seen_is_not_called_fast(tmp_path):
    text = shown(stored(tmp_path, job(has_loader=False)))
    assert "loader not seen" in text and "any other loader counts as own work" in text


def test_time_adds_up_over_attempts_and_requeues():
    record = attempt(job(), 1, 100)
    for seconds in (40, 100):
        record = records.with_ranks(
            record, [rank(n, seconds) for n in range(4)], START + 100 + seconds
        )
    assert totals.mean_time(record) == (0.35, 0.01, 0, 0.64)
    assert [period.bands[0] for period in record.timeline] == [
        (70, 2, 0, 28), (0, 0, 0, 40), (0, 0, 0, 60),
    ]  # fmt: skip
    whole = runs.continued(record, job())
    assert totals.mean_time(whole).loader == pytest.approx(140 / 300, abs=1e-3)
    assert records.parted(whole)[1].attempts == job().attempts


def test_a_parent_that_stands_in_for_the_leader_counts_no_time_twice(tmp_path):
    output = Output([str(stored(tmp_path, job()))], lambda: None, lambda: False)
    record = output.stand_in(is_backup=True, lost_ago=0)
    for seconds in (100, 130):
        record = records.with_ranks(record, [rank(3, seconds, 70, 2)], START + seconds)
    assert [row.seconds for row in record.ranks] == pytest.approx([100, 100, 100, 130])
    assert record.ranks[3].time.loader == pytest.approx(70 / 130)


def test_a_long_job_stays_bounded_and_on_one_screen(tmp_path):
    record = job()
    for step in range(1, 700):
        at = records.clock_time(START + step * 100)
        ranks = [rank(n, 100 + step * 100, 70 + step * 10, 2) for n in range(4)]
        record = records.with_ranks(record, ranks, START + 100 + step * 100)
        sites = (Location(tuple(range(1000)), "train.py", 4),)
        found = Finding("rank-stuck", f"number {step}", "look", ranks=(step,), sites=sites, at=at)
        record = records.with_event(records.with_finding(record, found), records.Event(at, "news"))
    assert (len(record.timeline), len(record.events)) == (timeline.MAX_PERIODS, 500)
    assert sum(sum(period.bands[0]) for period in record.timeline) == pytest.approx(70_000)
    assert len(record.findings) < 200 and record.findings[0].evidence == "number 1"
    lines = succeeded(rankbind("report", stored(tmp_path, record))).stdout.splitlines()
    assert len(lines) <= 40 and "  number 699." in lines


def test_what_to_request():
    assert report_wording.usage(job()).endswith("request 3 CPUs a rank and 8 GiB a node.")
    starved = records.with_finding(job(), Finding("loader-bound", "they wait", "add workers"))
    assert report_wording.usage(starved).endswith("request 8 GiB a node.")
    assert "request" not in report_wording.usage(job()._replace(end="failed"))


def test_a_record_reads_back_as_written(tmp_path):
    found = Finding("split-job", "two copies", "use srun", ("a", "b"), details=("Why.",))
    path = stored(tmp_path, records.with_finding(job(), found))
    assert succeeded(rankbind("report", "--json", path)).stdout == path.read_text()


def test_a_report_of_the_last_release_opens_whole():
    old, new = json.loads(RELEASED.read_text()), json.loads(shown(RELEASED, "--json"))
    assert (new["version"], new["status"], new["end"]) == (1, 1, "failed")
    assert old["findings"][0].items() <= new["findings"][0].items()
    assert old["findings"][0]["message"] in shown(RELEASED)


def test_users_text_stays_text(tmp_path):
    words = "<script>&\x1b[2J\udc80 hunter2hunter2"
    found = Finding("rank-failed", words, words, (words,), (1,), at=job().ended, details=(words,))
    record = records.with_event(records.with_finding(job(), found), records.Event(found.at, "\x1b"))
    path, secret = stored(tmp_path, record._replace(job=words)), {"API_TOKEN": "hunter2hunter2"}
    text = shown(path, env=secret)
    shown(path, "--svg", tmp_path / "job.svg", env=secret)
    picture = ElementTree.parse(tmp_path / "job.svg").getroot()
    for output in (text, "".join(picture.itertext())):
        assert "<script>&\\x1b[2J" in output and "\x1b" not in output and "hunter2" not in output
    assert {tag.tag.partition("}")[2] for tag in picture.iter()} <= {
        "svg", "g", "rect", "text", "path", "circle",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[: len(text) // 2], "damaged: it is cut short"),
        (lambda text: text.replace('"4711",', "4711 x"), "damaged: its JSON is broken .*line 3"),
        (lambda text: text.replace('"rank": 0', '"rank": "0"'), "damaged: its 'ranks'"),
        (lambda text: text.replace('"loader": 0.7', '"loader": NaN'), "damaged: its 'ranks'"),
        (lambda text: text.replace('"ended": "', '"ended": "noon'), "damaged: its 'ended'"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer rankbind.*upgrade"),
        (lambda text: "Traceback (most recent call last):", "not a job's record: it is not JSON"),
        (lambda text: "[" * 100_000, "not a job's record"),
        (lambda text: '{"version": 3, "cpus": []}', "not a job's record: it has no 'findings'"),
    ],
)
def test_a_bad_file_gets_its_cause(tmp_path, change, cause):
    (tmp_path / "bad").write_text(change(record_file.render(job())))
    with pytest.raises(RankbindError, match=cause):
        record_file.read(str(tmp_path / "bad"))


def test_refusals(tmp_path):
    refused(rankbind("report"), 2, "needs one path")
    refused(rankbind("report", tmp_path), 2, "holds no job's record", "--watch")
    refused(rankbind("report", tmp_path / "none"), 2, "No such file")
    path = stored(tmp_path, job())
    refused(rankbind("report", path, "--svg", path), 2, "would overwrite")


def test_the_page_shows_real_output(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        record = job()
    time.tzset()
    evidence, fix = "the ranks wait for data 70% of the time", "raise num_workers to 6"
    found = Finding("loader-bound", evidence, fix, at=record.ended)
    output = succeeded(rankbind("report", stored(tmp_path, records.with_finding(record, found))))
    head, _, rest = (PROJECT / "docs/report.md").read_text().partition("```text\n")
    docs.check_file("docs/report.md", f"{head}```text\n{output.stdout}{rest[rest.index('```') :]}")

"""A job's record, and `rankbind report`."""

import json
import os
import signal
import sys
from xml.etree import ElementTree

import pytest

from rankbind.base.errors import RankbindError
from rankbind.cli.report import wording
from rankbind.findings.catalogue import Finding, Location
from rankbind.startup.supervised import with_job_id
from rankbind.watch import record as records
from rankbind.watch import record_file, timeline
from rankbind.watch.collect.usage import Usage
from support import faults, local
from support.local import PROJECT, rankbind, refused, succeeded
from support.made_up_jobs import MadeUpJob, overnight, step, store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
RELEASED = PROJECT / "tests/data/released/0.2.0-report.json"
PYTHON = (sys.executable, "-c")


def job(**facts):
    made = MadeUpJob().start()
    made.ranks = [rank._replace(**facts) for rank in made.ranks]
    return made.train(100, step(0.28, 0.7, 0.02)).end()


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


@pytest.mark.parametrize(
    ("path", "filled"),
    [
        ("logs/%A_%a/%j", "logs/26_2/28"),
        ("%x-%3a-%05A.json", "a_b-002-00026.json"),
        ("%%a %%%a 100% %q %7", "%a %2 100% %q %7"),
    ],
)
def test_slurms_percent_signs(path, filled):
    task = {"SLURM_ARRAY_JOB_ID": "26", "SLURM_ARRAY_TASK_ID": "2", "SLURM_JOB_NAME": "a/b"}
    assert with_job_id(path, "28", task) == filled


def test_percent_signs_outside_an_array():
    assert with_job_id("%x/%A_%a", "7", {"SLURM_JOB_NAME": ".."}) == "__/7_4294967294"
    assert with_job_id("%x", "7", {"SLURM_JOB_NAME": "%j"}) == "%j"


def test_a_later_step_does_not_erase_a_crash(tmp_path):
    path = tmp_path / "report.json"
    for code in ("raise ValueError('boom')", "pass"):
        rankbind("run", "--report", path, *PYTHON, code, env=in_job(7))
    text = shown(path)
    assert "but an earlier step of the job failed" in text and "ValueError: boom" in text
    assert "request" not in text


def test_a_prefix_inside_another_is_no_second_step(tmp_path):
    prefix = [local.RANKBIND, "run", "--report", tmp_path / "report.json"]
    local.run(
        *prefix, "sh", "-c", 'sleep 0.5; exec "$@"', "-", *prefix, *PYTHON, "exit(3)", env=in_job(7)
    )
    (path,) = tmp_path.iterdir()
    assert [attempt["status"] for attempt in json.loads(path.read_text())["attempts"]] == [3]


def test_steps_that_run_side_by_side_both_keep_their_record(tmp_path):
    path, done = tmp_path / "report.json", tmp_path / "done"
    script = f"until [ -e {done} ]; do sleep 0.1; done; exit 3"
    first = local.start(local.RANKBIND, "run", "--report", path, "sh", "-c", script, env=in_job(7))
    local.wait_until(path.exists, "the record")
    rankbind("run", "--report", path, "sh", "-c", "exit 4", env=in_job(7))
    done.touch()
    assert "another step of this job writes" in local.finish(first).stderr
    jobs = json.loads(shown(*tmp_path.glob("*.json"), "--json"))["jobs"]
    assert sorted(job["status"] for job in jobs) == [3, 4]


def test_what_a_job_ran_with_is_stored_without_secrets(tmp_path):
    path = tmp_path / "report.json"
    arguments = [
        "--lr",
        "3e-4",
        "--api-key",
        "my pass phrase",
        "--password=two words",
        "opensesame1",
    ]
    variables = {"NCCL_ALGO": "Tree", "NCCL_KEY_OF_SITE": "swordfish", "MY_TOKEN": "opensesame1"}
    rankbind("run", "--report", path, *PYTHON, "exit(1)", *arguments, env=variables)
    setup = json.loads(path.read_text())["setup"]
    assert setup["python"] == sys.version.split()[0] and "NCCL_ALGO=Tree" in setup["settings"]
    hidden = ["--api-key", "(hidden)", "--password=(hidden)", "$MY_TOKEN"]
    assert setup["arguments"] == ["-c", "--lr", "3e-4", *hidden]
    assert "swordfish" not in path.read_text()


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
    later = wording.moment(left["updated"]).timestamp() + 3600
    assert "killed outright" in wording.heading(record_file.read(str(path)), later)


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


def test_a_long_job_stays_bounded_and_on_one_screen(tmp_path):
    made = MadeUpJob()
    for number in range(700):
        made.start(10).train(100).find("rank-stuck", f"number {number}", ranks=[number % 4])
        found = made.record.findings[-1]._replace(sites=(Location(tuple(range(1000)), "a.py", 4),))
        made.record = made.record._replace(findings=(*made.record.findings[:-1], found))
        made.record = records.with_event(made.record, records.Event(found.at, "news"))
        made.end_attempt("hung", after=5)
    record = made.start(10).end()
    assert (len(record.timeline), len(record.events)) == (timeline.MAX_PERIODS, 500)
    assert sum(period.seconds for period in record.timeline) == pytest.approx(70_000)
    assert len(record.findings) <= 200 and record.findings[0].evidence == "number 0"
    whole = json.loads(record_file.render(record))
    assert (len(whole["attempts"]), whole["steps"]) == (500, {"count": 70_700, "seconds": 1})
    assert whole["spent"] == {"starting": 7010, "stepping": 70_000, "stalled": 3500, "ending": 0}
    lines = succeeded(rankbind("report", store(tmp_path, record))).stdout.splitlines()
    assert len(lines) <= 45 and "  number 699." in lines


def test_a_record_reads_back_as_written(tmp_path):
    found = Finding("split-job", "two copies", "use srun", ("a", "b"), details=("Why.",))
    path = store(tmp_path, records.with_finding(overnight(), found))
    assert succeeded(rankbind("report", "--json", path)).stdout == path.read_text()


def test_a_report_of_0_2_0_opens_whole():
    old, new = json.loads(RELEASED.read_text()), json.loads(shown(RELEASED, "--json"))
    assert (new["version"], new["status"], new["end"]) == (1, 1, "failed")
    assert old["findings"][0].items() <= new["findings"][0].items()
    assert old["findings"][0]["message"] in shown(RELEASED)


@pytest.mark.parametrize("name", ["0.2.0-report", "0.3.0-report", "0.3.0-report-of-steps"])
def test_released_records_open_in_every_view(tmp_path, name):
    old, new, svg = RELEASED.with_stem(name), store(tmp_path, overnight()), tmp_path / "job.svg"
    stored, again = json.loads(old.read_text()), json.loads(shown(old, "--json"))
    for key in ("findings", "attempts", "events", "ranks", "timeline"):
        for before, after in zip(stored.get(key, ()), again[key], strict=True):
            assert before.items() <= after.items()
    for text in (shown(old), shown(new, old), shown("--compare", new, old)):
        assert "rank-failed" in text or "slow-rank" in text
    for paths in ([old], ["--compare", old, new]):
        shown(*paths, "--svg", svg)
        assert "raised ValueError" in "".join(ElementTree.parse(svg).getroot().itertext())
    assert json.loads(shown("--compare", old, new, "--json"))["step_ratio"] is None
    assert len(json.loads(shown(old, new, "--json"))["jobs"]) == 2


def test_users_text_stays_text(tmp_path):
    words = "<script>&\x1b[2J\udc80 hunter2hunter2"
    found = Finding("rank-failed", words, words, (words,), (1,), at=job().ended, details=(words,))
    record = records.with_event(records.with_finding(job(), found), records.Event(found.at, "\x1b"))
    path, secret = store(tmp_path, record._replace(job=words)), {"API_TOKEN": "hunter2hunter2"}
    text = shown(path, env=secret)
    other = store(tmp_path / "other.json", job())
    outputs = [text, shown(path, other, env=secret), shown("--compare", path, other, env=secret)]
    for paths in (["--compare", path, other], [path]):
        shown(*paths, "--svg", tmp_path / "job.svg", env=secret)
        picture = ElementTree.parse(tmp_path / "job.svg").getroot()
        outputs.append("".join(picture.itertext()))
    for output in outputs:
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
        (lambda text: text.replace('"rank": 3', '"rank": 3000000000'), "damaged: its 'ranks'"),
        (lambda text: text.replace('"loader": 0.7', '"loader": NaN'), "damaged: its 'ranks'"),
        (lambda text: text.replace('"ended": "', '"ended": "noon'), "damaged: its 'ended'"),
        (lambda text: text.replace('"first_step": ', '"first_step": -'), "damaged: its 'attempts'"),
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
    refused(rankbind("report"), 2, "needs a path")
    refused(rankbind("report", tmp_path), 2, "holds no job's record", "--watch")
    refused(rankbind("report", tmp_path / "none"), 2, "No such file")
    path = store(tmp_path, job())
    refused(rankbind("report", path, "--svg", path), 2, "would overwrite")
    refused(rankbind("report", "--compare", path), 2, "needs two jobs")
    refused(rankbind("report", path, path, "--svg", tmp_path / "x"), 2, "draws one job")
    refused(rankbind("report", tmp_path / "a", tmp_path / "b"), 2, "No such file")

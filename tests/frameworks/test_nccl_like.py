"""Verdicts under NCCL's meanings, through its stand-in. rankbind is a black box here."""

import json
import signal

import pytest

from support import faults, local, nccl
from support.cases import CROWDED
from support.local import PROGRAMS, program

SCRIPT = PROGRAMS / "streamed.py"
HANG_TIMEOUT = 8
ENDS_HANGS = ("--hang-timeout", HANG_TIMEOUT)
ABORTED = 128 + signal.SIGABRT


class Job:
    def __init__(self, result, report):
        self.status, self.stderr = result.returncode, result.stderr
        found = json.loads(report.read_text())["findings"]
        self.findings = [finding for finding in found if finding["code"] != CROWDED]
        self.verdicts = [finding for finding in self.findings if finding["code"] != "not-watched"]

    def blames_rank_1(self, code):
        """The verdict with this code. No other finding may blame another rank."""
        assert all(finding["ranks"] in ([], [1]) for finding in self.verdicts), self.stderr
        matches = [finding for finding in self.verdicts if finding["code"] == code]
        assert [finding["ranks"] for finding in matches] == [[1]], self.stderr
        return matches[0]


@pytest.fixture
def run(tmp_path):
    def job(command, *flags, ranks=3, **variables):
        report = tmp_path / "report.json"
        flags = ["--per-node", ranks, "--report", report, *flags]
        result = local.rankbind("run", *flags, *command, env=nccl.variables() | variables)
        return Job(result, report)

    return job


def line(name):
    lines = SCRIPT.read_text().splitlines()
    (number,) = [n for n, text in enumerate(lines, 1) if text.endswith(f"  # {name}")]
    return number


def lines_by_rank(verdict):
    return {rank: site["line"] for site in verdict["sites"] for rank in site["ranks"]}


def text_of(finding):
    return json.dumps([finding["message"], finding.get("details"), finding["fix"]])


@pytest.mark.parametrize("fault", faults.FAULTS)
def test_a_planted_fault(run, fault):
    job = run(faults.command(fault, 1), *ENDS_HANGS)
    verdict = job.blames_rank_1(faults.FAULTS[fault].code)
    assert verdict["line"] == faults.line_of(fault), job.stderr
    assert job.status != 0


@pytest.mark.parametrize("fault", ["raise", "kill", "leave"])
def test_a_planted_fault_that_gives_the_others_remote_errors(run, fault):
    job = run(faults.command(fault, 1), *ENDS_HANGS, NCCL_LIKE_NETWORK=1)
    assert job.blames_rank_1(faults.FAULTS[fault].code)["line"] == faults.line_of(fault)


@pytest.mark.parametrize(
    ("name", "step", "waits"),
    [
        ("plain", 5, {0: "plain", 2: "plain"}),
        pytest.param("plain", 0, {0: "plain", 2: "plain"}, id="in-set-up"),
        ("ddp", 5, {0: "ddp", 2: "ddp"}),
        ("queued", 5, {0: "queued-first", 2: "queued-second"}),
        ("pipeline", 6, {0: "pipeline-send", 2: "pipeline-recv"}),
        ("batches", 6, {0: "batches", 2: "batches"}),
    ],
)
def test_the_waits_lead_to_the_stuck_rank_and_are_shown_at_their_calls(run, name, step, waits):
    job = run(program("streamed", name, step), *ENDS_HANGS)
    verdict = job.blames_rank_1("rank-stuck")
    assert (job.status, verdict["file"], verdict["line"]) == (124, str(SCRIPT), line("stuck"))
    shown = lines_by_rank(verdict)
    assert {rank: shown.get(rank) for rank in waits} == {
        rank: line(name) for rank, name in waits.items()
    }, job.stderr


def test_ranks_that_spin_while_they_wait_are_not_taken_for_busy(run):
    job = run(program("streamed", "plain", 5), *ENDS_HANGS, ranks=2, NCCL_LIKE_SPIN=1)
    assert (job.status, job.blames_rank_1("rank-stuck")["line"]) == (124, line("stuck"))


@pytest.mark.parametrize("name", ["ddp", "queued", "pipeline", "batches", "graphs"])
def test_a_healthy_job_raises_no_alarm(run, name):
    job = run(program("streamed", name), *ENDS_HANGS, QUIET=1.5 * HANG_TIMEOUT)
    assert (job.status, job.verdicts) == (0, []), job.stderr


def test_a_hang_that_a_replay_hides_blames_no_innocent_and_is_said(run):
    job = run(program("streamed", "graphs", 5), *ENDS_HANGS)
    assert job.status == 124
    assert all(finding["ranks"] in ([], [1]) for finding in job.verdicts), job.stderr
    assert any("graph" in text_of(finding).lower() for finding in job.findings), job.stderr


def test_ranks_that_the_watchdog_aborts_after_a_long_wait_are_innocent(run):
    job = run(program("streamed", "plain", 5), TIMEOUT=20)
    assert (job.status, job.blames_rank_1("rank-stuck")["line"]) == (ABORTED, line("stuck"))


def test_a_rank_that_the_watchdog_aborts_for_its_own_cuda_error_is_the_culprit(run):
    job = run(program("streamed", "cuda-error-aborts", 5))
    assert "SIGABRT" in job.blames_rank_1("rank-killed")["message"]
    assert job.status == ABORTED


def test_a_cuda_error_that_python_sees(run):
    verdict = run(program("streamed", "cuda-error-raises", 5)).blames_rank_1("rank-failed")
    assert verdict["line"] == line("cuda-error-raises")
    assert "illegal memory access" in verdict["message"]


def test_an_errors_cause_is_shown_and_the_innocent_are_folded(run):
    job = run(program("streamed", "errors"), ranks=5)
    verdict = job.blames_rank_1("rank-failed")
    assert (job.verdicts, verdict["line"]) == ([verdict], line("errors"))
    assert "out of memory" in text_of(verdict)
    assert "Socket recv" not in text_of(verdict)


def test_an_error_that_follows_a_mismatch_is_its_effect(run):
    job = run(program("streamed", "corrupts", 5), NCCL_LIKE_MISMATCH_FINISHES=1)
    assert (job.status, job.blames_rank_1("collective-mismatch")["line"]) == (1, line("corrupts"))

"""--max-restarts on one host."""

import signal
import sys

import pytest

from support import faults, local
from support.faults import TINY_TORCH, check_restarts, findings
from support.watched import write_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_all_ranks_start_again(tmp_path):
    command = local.program("flaky", tmp_path, 2, "kill")
    result = local.succeeded(local.rankbind("run", "--per-node", 2, "--max-restarts", 3, *command))
    check_restarts(tmp_path, size=2, attempts=3)
    assert result.stderr.count("[rank-killed]: rank 1") == result.stderr.count("restarting") == 2


def test_the_last_failure_is_the_jobs(tmp_path):
    port, report = local.free_port(), tmp_path / "report"
    words = ["--max-restarts", 1, "--report", report, *local.program("flaky", tmp_path, 9, "exit")]
    parents = [
        local.start(local.RANKBIND, "run", *words, env=local.hand_set(rank, 3, port))
        for rank in range(3)
    ]
    assert [local.finish(parent).returncode for parent in parents] == [7, 7, 7]
    check_restarts(tmp_path, size=3, attempts=2)
    assert [(found["attempt"], found["ranks"]) for found in findings(report)] == [
        (0, [1]),
        (1, [1]),
    ]


def test_a_lone_process_restarts():
    script = 'echo "$RANKBIND_ATTEMPT"; [ "$RANKBIND_ATTEMPT" = 2 ]'
    result = local.succeeded(local.rankbind("run", "--max-restarts", 5, "sh", "-c", script))
    assert result.stdout.split() == ["0", "1", "2"]


def test_the_same_failure_gets_every_restart(tmp_path):
    source = "import os\nassert os.environ['RANKBIND_ATTEMPT'] == '4', 'a passing error'"
    command = [sys.executable, write_script(tmp_path, source)]
    result = local.succeeded(local.rankbind("run", "--max-restarts", 9, *command))
    assert result.stderr.count("restarting all ranks") == 4
    assert "hook" not in result.stderr


def test_nothing_is_loaded_into_a_rank_without_watch():
    source = "import os, sys; print(sorted(sys.modules), os.environ.get('PYTHONPATH'))"
    plain = local.succeeded(local.rankbind("run", sys.executable, "-c", source))
    restarting = local.rankbind("run", "--max-restarts", 1, sys.executable, "-c", source)
    assert restarting.stdout == plain.stdout


def test_after_a_hang(tmp_path):
    report = tmp_path / "report"
    flags = ["--per-node", 2, "--max-restarts", 1, "--hang-timeout", 2, "--report", report]
    script = '[ "$RANKBIND_ATTEMPT" = 1 ] && export PAUSE=0; exec "$@"'
    command = ["sh", "-c", script, "sh", *faults.command("sleep", 1, steps=10)]
    local.succeeded(local.rankbind("run", *flags, *command, env=TINY_TORCH))
    assert [(found["code"], found["attempt"]) for found in findings(report)] == [("rank-stuck", 0)]


def test_not_after_a_schedulers_notice(tmp_path):
    script = (
        f'trap "exit 1" USR1; touch {tmp_path}/$RANKBIND_ATTEMPT$RANK; while :; do sleep .1; done'
    )
    flags = ["--per-node", 2, "--max-restarts", 1]
    parent = local.start(local.RANKBIND, "run", *flags, "sh", "-c", script)
    local.wait_until(lambda: len(list(tmp_path.iterdir())) == 2, "the ranks")
    parent.send_signal(signal.SIGUSR1)
    result = local.finish(parent)
    assert result.returncode == 1 and "SIGUSR1 from the scheduler" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["00", "01"]

"""As the ranks' parent: stdin, failures, time to save, and what is left at the end."""

import ctypes
import os
import pty
import signal
import sys

import pytest

from support import local, obedient
from support.local import RANKBIND, program, rankbind, records, succeeded
from support.needs import need, need_two_cores

PTRACE_SEIZE = 0x4206


@pytest.mark.parametrize("flags", [[], ["--per-node", 2]])
def test_stdin_status_and_default_signals(flags):
    read, write = os.pipe()
    os.write(write, b"fed\n")
    os.close(write)
    script = 'cat; yes | head -1 >/dev/null; [ "${LOCAL_RANK:-0}" != 0 ] || exit 7'
    result = rankbind("run", *flags, "sh", "-c", script, stdin=read)
    os.close(read)
    assert (result.returncode, result.stdout) == (7, "fed\n")
    assert "Broken pipe" not in result.stderr


def test_rank_0_can_read_a_terminal():
    controller, terminal = pty.openpty()
    os.write(controller, b"typed\n")
    result = rankbind("run", "--per-node", 1, "head", "-1", stdin=terminal)
    os.close(controller)
    os.close(terminal)
    assert succeeded(result).stdout == "typed\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs ptrace")
@pytest.mark.parametrize("flags", [[], ["--watch"]])
def test_a_rank_that_outlives_sigkill_is_named_and_left(tmp_path, flags):
    """A traced process cannot be reaped by its parent until the tracer has let it go."""
    script = f"""echo $$ >{tmp_path}/new$RANK; mv {tmp_path}/new$RANK {tmp_path}/pid$RANK
        trap '' TERM; until [ $RANK = 0 -a -e {tmp_path}/go ]; do sleep 0.1; done; exit 7"""
    options = ["--per-node=2", "--shutdown-timeout=0", *flags]
    job = local.start(RANKBIND, "run", *options, "sh", "-c", script)
    local.wait_until((tmp_path / "pid1").exists, "rank 1")
    pid = int((tmp_path / "pid1").read_text())
    is_traced = ctypes.CDLL(None).ptrace(PTRACE_SEIZE, pid, None, None) == 0
    (tmp_path / "go").touch()
    result = local.finish(job)
    need(is_traced, "may not trace its own descendants")
    os.waitpid(pid, 0)
    assert result.returncode == 7
    assert f"gave up on rank 1 on {os.uname().nodename} (pid {pid}" in result.stderr
    assert "10 s after SIGKILL" in result.stderr


def family(folder, count):
    ranks = local.wait_for_records(folder, count)
    return [pid for rank in ranks for pid in (rank["pid"], *rank["children"])]


@pytest.mark.parametrize("manner", ["polite", "stubborn"])
def test_one_failure_stops_the_rest_and_gives_its_status(tmp_path, manner):
    process = local.start(
        RANKBIND,
        "run",
        "--per-node",
        3,
        "--shutdown-timeout",
        1,
        *program("family", tmp_path, manner),
    )
    pids = family(tmp_path, 3)
    os.kill(records(tmp_path)[1]["pid"], signal.SIGKILL)
    result = local.finish(process)
    assert result.returncode == 137
    assert "rank 1 was killed by signal 9" in result.stderr
    local.wait_until(lambda: not any(map(local.is_alive, pids)), "the ranks' children to end")


def test_no_orphan_when_the_parent_is_killed(tmp_path):
    need_two_cores()
    process = local.start(
        RANKBIND, "run", "--per-node", 2, *program("family", tmp_path, "escaping")
    )
    pids = family(tmp_path, 2)
    process.kill()
    local.finish(process)
    local.wait_until(
        lambda: not any(map(local.is_alive, pids)), "the ranks and their children to end"
    )


TWO = ["--per-node", 2]
SAVE = "wait_for('go'); note('saved'); sys.exit(0)"


def test_a_failure_is_named_and_the_rest_has_time_to_save(tmp_path):
    with obedient.running(tmp_path, TWO, f"TERM={SAVE}") as job:
        job.do(1, "sys.exit(7)")
        job.wait_for_note("TERM", 0)
        (tmp_path / "go").touch()
        result = job.finish()
    assert (result.returncode, job.notes(0)) == (7, ["TERM", "saved"])
    said = f"rank 1 exited with status 7 on {os.uname().nodename}; the other ranks"
    assert f"{said} of this node have 30 s to stop" in result.stderr
    assert "killed" not in result.stderr


def test_a_kill_is_reported(tmp_path):
    with obedient.running(tmp_path, [*TWO, "--shutdown-timeout", 0.2], "TERM=") as job:
        job.do(1, "sys.exit(7)")
        result = job.finish()
    assert result.returncode == 7
    assert "killed rank 0 on " in result.stderr
    assert "0.2 s of --shutdown-timeout" in result.stderr


def test_a_rank_that_saves_on_notice_is_not_cut_short_by_our_sigterm(tmp_path):
    with obedient.running(tmp_path, TWO, f"USR1=rank and sys.exit(3); {SAVE}") as job:
        job.process.send_signal(signal.SIGUSR1)
        job.read_until("rank 1 exited with status 3")
        (tmp_path / "go").touch()
        assert job.finish().returncode == 3
    assert job.notes(0) == ["USR1", "saved"]


def test_a_saving_rank_keeps_its_loader_workers_until_it_ends(tmp_path):
    with obedient.running(tmp_path, TWO, f"TERM={SAVE}") as job:
        job.do(0, "if not os.fork(): rank = 9; handle('TERM', 'os._exit(0)'); note('up')")
        job.wait_for_note("up", 9)
        job.do(1, "sys.exit(7)")
        job.read_until("status 7")
        job.wait_for_note("TERM", 0)
        job.do(9, "note('alive')")
        (tmp_path / "go").touch()
        assert "killed" not in job.finish().stderr
    assert job.notes(9) == ["up", "alive", "TERM"]


def test_no_clock_runs_in_the_schedulers_grace(tmp_path):
    code = "import sys, rankbind.supervisor.shared as s; s.DEFAULT_TIMEOUT = 0\n"
    code += "from rankbind.cli.main import main; sys.exit(main())"
    ranks = program("obedient", tmp_path, f"TERM=rank and sys.exit(143); {SAVE}")
    job = obedient.Job(tmp_path, obedient.start(sys.executable, "-c", code, "run", *TWO, *ranks), 2)
    job.process.terminate()
    job.wait_for_end(1)
    (tmp_path / "go").touch()
    result = job.finish()
    assert (result.returncode, job.notes(0)) == (143, ["TERM", "saved"])
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(("flags", "count"), [(TWO, 2), ([], 1)])
def test_a_given_timeout_shortens_the_schedulers_grace(tmp_path, flags, count):
    with obedient.running(
        tmp_path, [*flags, "--shutdown-timeout", 0.2], "TERM=", count=count
    ) as job:
        job.process.terminate()
        result = job.finish()
    assert result.returncode == (137 if flags else -9)
    assert f"killed {'ranks 0-1' if flags else 'rank 0'} on " in result.stderr


def test_a_wrappers_program_may_save_after_the_wrapper_has_died(tmp_path):
    ranks = ["sh", "-c", '"$@"; true', "sh", *program("obedient", tmp_path, f"TERM={SAVE}")]
    job = obedient.Job(tmp_path, obedient.start(RANKBIND, "run", *TWO, *ranks), 2)
    job.process.terminate()
    job.read_until("waiting for 2 processes")
    (tmp_path / "go").touch()
    assert job.finish().returncode == 143
    assert job.notes(0) == job.notes(1) == ["TERM", "saved"]


def test_a_crash_after_a_handled_hangup_is_a_crash(tmp_path):
    with obedient.running(tmp_path, TWO, "HUP=") as job:
        job.process.send_signal(signal.SIGHUP)
        job.wait_for_note("HUP")
        job.do(1, "os.kill(os.getpid(), signal.SIGKILL)")
        result = job.finish()
    assert result.returncode == 137
    assert "rank 1 was killed by signal 9 (SIGKILL)" in result.stderr
    assert "killed rank 0" not in result.stderr


def test_an_upload_may_finish_after_its_rank(tmp_path):
    with obedient.running(tmp_path, ["--per-node", 1], count=1) as job:
        job.do(0, "leave_behind('until [ -e go ]; do sleep .05; done; touch done'); sys.exit()")
        job.read_until("waiting up to 30 s for")
        (tmp_path / "go").touch()
        assert "killed" not in succeeded(job.finish()).stderr
    assert (tmp_path / "done").exists()


@pytest.mark.parametrize("flags", [["--per-node", 1], []])
def test_what_outlasts_the_shutdown_time_after_a_failure_is_killed(tmp_path, flags):
    with obedient.running(tmp_path, [*flags, "--shutdown-timeout", 0.5], count=1) as job:
        stubborn = "signal.signal(signal.SIGTERM, signal.SIG_IGN); leave_behind('exec sleep 300')"
        job.do(0, f"{stubborn}; sys.exit(3)")
        result = job.finish()
    (pid,) = job.notes(0)
    assert result.returncode == 3
    assert f"killed 1 process that the ranks left behind (pid {pid} " in result.stderr
    assert not local.is_alive(pid)


@pytest.mark.parametrize("flag", ["--per-node=2", "--max-restarts=1", "--watch", "--tee=3"])
def test_an_upload_outlives_a_job_that_succeeded(tmp_path, flag):
    upload = "(until [ -e go ]; do sleep .05; done; echo sent; touch done) &"
    command = [RANKBIND, "run", flag, "--shutdown-timeout=0.2", "sh", "-c", upload]
    job = local.start(*command, cwd=tmp_path, env={"TMPDIR": tmp_path})
    status = job.wait(60)
    (tmp_path / "go").touch()
    result = local.finish(job)
    assert (status, (tmp_path / "done").exists()) == (0, True)
    assert "sent" in result.stdout
    assert "no longer waiting for" in result.stderr


@pytest.mark.parametrize("status", [0, 1])
def test_a_daemon_outlives_only_a_clean_end(tmp_path, status):
    with obedient.running(tmp_path, ["--per-node", 1], count=1) as job:
        detached = "start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL"
        job.do(0, f"leave_behind('exec sleep 300', {detached}); sys.exit({status})")
        assert job.finish().returncode == status
    (pid,) = job.notes(0)
    assert local.is_alive(pid) == (status == 0)
    if status == 0:
        os.kill(int(pid), signal.SIGKILL)


def test_a_wrapper_that_kills_its_own_group_ends_no_other_rank(tmp_path):
    with obedient.running(tmp_path, TWO, "TERM=") as job:
        job.do(1, "os.killpg(0, signal.SIGTERM); sys.exit()")
        job.wait_for_end(1)
        job.do(0, "sys.exit()")
        succeeded(job.finish())
    assert job.notes(0) == []


RECORD = """
import json, os, sys
with open(os.environ["TORCHELASTIC_ERROR_FILE"], "w") as file:
    json.dump({"message": {"message": "ValueError: bad \\x1b[2Jsample"}}, file)
sys.exit(1)"""


def test_a_recorded_exception_is_quoted_and_its_folder_removed(tmp_path):
    result = rankbind(
        "run", "--per-node", 1, sys.executable, "-c", RECORD, env={"TMPDIR": tmp_path}
    )
    assert r"(ValueError: bad \x1b[2Jsample)" in result.stderr
    assert not list(tmp_path.iterdir())


def test_an_agent_above_us_keeps_its_error_file(tmp_path):
    env = {"TORCHELASTIC_ERROR_FILE": tmp_path / "error.json"}
    rankbind("run", "--shutdown-timeout", 5, sys.executable, "-c", RECORD, env=env)
    assert "ValueError" in (tmp_path / "error.json").read_text()


def test_a_killed_parent_leaves_no_folder(tmp_path):
    (tmp_path / "tmp").mkdir()
    with obedient.running(tmp_path, TWO, env={"TMPDIR": tmp_path / "tmp"}) as job:
        assert list((tmp_path / "tmp").iterdir())
        job.process.kill()
        assert "their parent has died" in job.finish().stderr
    assert not list((tmp_path / "tmp").iterdir())

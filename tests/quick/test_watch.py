"""--watch on one host, with ranks that use a stand-in for torch."""

import glob
import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from rankbind.base import procfs
from support import faults, local
from support.faults import TINY_TORCH, check_verdict, findings, said
from support.sick_gpus import SickGpus
from support.watched import write_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
HOST = socket.gethostname().partition(".")[0]


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.json"


def start(report, *words, ranks=3, env=None, **keywords):
    flags = ["--per-node", ranks, "--bind", "off", "--report", report]
    return local.start(
        local.RANKBIND, "run", *flags, *words, env=TINY_TORCH | (env or {}), **keywords
    )


def run(*words, **keywords):
    return local.finish(start(*words, **keywords))


def start_apart(report, *words, env=None):
    """A parent for each of three ranks, as under a launcher."""
    port = local.free_port()
    flags = ["--bind", "off", "--report", report]
    return [
        local.start(
            local.RANKBIND,
            "run",
            *flags,
            *words,
            env=local.hand_set(rank, 3, port, **TINY_TORCH, **env or {}),
        )
        for rank in range(3)
    ]


def finish_all(parents):
    results = [local.finish(parent) for parent in parents]
    statuses = [result.returncode for result in results]
    stderr = "".join(result.stderr for result in results)
    return statuses, subprocess.CompletedProcess([], statuses[0], "", stderr)


def wait_for_hooks(parents, count):
    def beats():
        folders = (f"/dev/shm/rankbind-watch-{parent.pid}-*/*.rank" for parent in parents)
        return [path for folder in folders for path in glob.glob(folder)]

    local.wait_until(lambda: len(beats()) >= count, "the ranks to start")
    return beats()


@pytest.mark.parametrize(
    ("fault", "culprit"),
    [("raise", 0), ("finally", 1), ("caught", 2), ("slow-exit", 1), ("segv", 0), ("leave", 2)],
)
def test_a_crash(fault, culprit, report):
    result = run(report, *faults.command(fault, culprit))
    check_verdict(result, report, fault, culprit, HOST)


@pytest.mark.parametrize(
    ("fault", "culprit"), [("spin", 0), ("gil", 1), ("stop", 2), ("mismatch", 1), ("blocked", 2)]
)
def test_a_hang(fault, culprit, report):
    result = run(report, "--hang-timeout", 4, *faults.command(fault, culprit))
    check_verdict(result, report, fault, culprit, HOST)


@pytest.mark.parametrize(("fault", "culprit"), [("kill", 0), ("raise", 2)])
def test_every_parent_returns_the_culprits_status(fault, culprit, report):
    statuses, result = finish_all(start_apart(report, *faults.command(fault, culprit)))
    assert len(set(statuses)) == 1
    check_verdict(result, report, fault, culprit, HOST)


def test_a_healthy_job_says_and_leaves_nothing(report):
    env = {"UNEVEN": 1.5, "EXIT_TIME": 4}
    parent = start(report, "--stall", 2, *faults.command("none", 1, steps=20), env=env)
    folder = os.path.dirname(wait_for_hooks([parent], 3)[0])
    result = local.succeeded(local.finish(parent))
    assert said(result) == []
    record = json.loads(report.read_text())
    assert (record["status"], record["end"], findings(report)) == (0, "finished", [])
    assert not os.path.exists(folder)


def test_a_regular_pause_is_said_once(report):
    command = faults.command("pauses", 1, step=30, steps=100)
    result = local.succeeded(run(report, "--stall", 1, *command, env={"PAUSE": 4}))
    stuck, went_on = said(result)
    assert f"[rank-stuck]: rank 1 on {HOST} is stuck, at faulty.py:" in stuck
    assert went_on.startswith("rankbind: rank 1 went on after")
    assert [found["line"] for found in findings(report)] == [faults.line_of("pauses")]


def test_a_stall_is_said_before_the_time_out_ends_it(report):
    result = run(report, "--stall", 1, "--hang-timeout", 6, *faults.command("sleep", 1))
    check_verdict(result, report, "sleep", 1, HOST)
    assert "(--hang-timeout)" in said(result)[1]


def test_ranks_that_fail_alike(report, tmp_path):
    result = run(report, sys.executable, write_script(tmp_path, "import a_missing_package"))
    assert result.returncode == 1
    (found,) = findings(report)
    assert (found["ranks"], found["line"]) == ([], 1)
    assert "all 3 ranks raised ModuleNotFoundError" in said(result)[-1]


def test_smaller_worlds(report):
    result = local.succeeded(run(report, *faults.command("split", 0, steps=20)))
    assert [found["code"] for found in findings(report)] == ["split-job"]
    assert len(said(result)) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("signalled", [(0, 1, 2), (1,)])
def test_a_signal_blames_nobody_and_restarts_nothing(number, signalled, report):
    parents = start_apart(report, "--max-restarts", 2, *faults.command("none", 0))
    wait_for_hooks(parents, 3)
    for rank in signalled:
        parents[rank].send_signal(number)
    statuses, result = finish_all(parents)
    assert all(statuses)
    assert result.stderr.count(f"{number.name} from the scheduler or the user") == 1
    assert findings(report) == [] and "restarting" not in result.stderr


def test_another_language(report):
    result = run(report, "sh", "-c", '[ "$RANK" = 1 ] && exit 7; exec sleep 600')
    assert result.returncode == 7
    assert f"rank 1 on {HOST} exited with status 7" in said(result)[-1]
    assert "cannot see" in said(result)[-1]
    assert [(found["ranks"], found["file"]) for found in findings(report)] == [([1], None)]


def test_behind_a_shell(report):
    result = run(report, "sh", "-c", '"$@"; exit $?', "sh", *faults.command("segv", 1))
    check_verdict(result, report, "segv", 1, HOST)


@pytest.mark.parametrize(
    ("wrapper", "ending", "fix"),
    [
        ([], "", "destroy_process_group()"),
        ([], "sys.exit(0)", "destroy_process_group()"),
        ([], "dist.destroy_process_group()", "as Python shuts down"),
        (["sh", "-c", '"$@"; exit $?', "sh"], "", "destroy_process_group()"),
    ],
)
def test_a_crash_after_the_scripts_end_blames_no_line(wrapper, ending, fix, report, tmp_path):
    source = f"""
        import os, sys, time, torch.distributed as dist
        class Native:
            def __del__(self, abort=os.abort):
                abort()
        dist.init_process_group("gloo")
        for step in range(10):
            time.sleep(0.05)
            dist.barrier()
        kept = Native() if os.environ["RANK"] == "1" else None
        {ending}
    """
    result = run(report, *wrapper, sys.executable, write_script(tmp_path, source))
    assert result.returncode == 134, result.stderr
    (found,) = findings(report)
    assert (found["code"], found["ranks"], found["line"]) == ("rank-killed", [1], None)
    assert "SIGABRT after the script had ended" in found["message"] and fix in found["fix"]


@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"; exit $?', "sh"]])
def test_a_raised_system_exit_is_no_crash_after_the_end(wrapper, report, tmp_path):
    source = """
        import os, time
        if os.environ["RANK"] == "1":
            raise SystemExit(3)
        time.sleep(600)
    """
    result = run(report, *wrapper, sys.executable, write_script(tmp_path, source))
    (found,) = findings(report)
    assert (result.returncode, found["code"], found["ranks"]) == (3, "rank-failed", [1])
    assert "after the script" not in found["message"]


def test_an_exceptions_text_stays_text(report, tmp_path):
    source = r'raise ValueError("\x1b[2J $(true) \udcff\nrankbind: forged")'
    result = run(report, sys.executable, write_script(tmp_path, source, "a b.py"), ranks=1)
    verdict = result.stderr.partition("rankbind: error [rank-failed]")[2]
    assert r"\x1b[2J $(true) \udcff, at a b.py:1" in verdict and "forged" not in verdict
    assert findings(report)[0]["file"] == str(tmp_path / "a b.py")


def test_a_debugger_is_not_killed(report, tmp_path):
    source = """
        import os, sys, time
        if os.environ["RANK"] == "0":
            breakpoint()
        else:
            time.sleep(2)
            sys.exit(3)
    """
    flags = ["--shutdown-timeout", 0.1, sys.executable, write_script(tmp_path, source)]
    parent = start(report, *flags, ranks=2, stdin=subprocess.PIPE)
    local.wait_until(report.exists, "the verdict")
    out, _ = parent.communicate("p 6 * 7\ncontinue\n", timeout=60)
    assert (parent.returncode, "42" in out) == (3, True)


def test_the_job_outlives_rank_0s_parent(report, tmp_path):
    go = tmp_path / "go"
    parents = start_apart(
        report, "sh", "-c", f"touch {tmp_path}/$RANK; until [ -e {go} ]; do sleep 0.1; done"
    )
    local.wait_until(lambda: all((tmp_path / str(rank)).exists() for rank in range(3)), "the ranks")
    parents[0].kill()
    assert "runs on unwatched" in parents[1].stderr.readline()
    go.touch()
    statuses, result = finish_all(parents)
    assert statuses == [-signal.SIGKILL, 0, 0] and "unwatched" not in result.stderr


def test_a_killed_parent_leaves_no_folder(report):
    parent = start(report, *faults.command("none", 0))
    folder = os.path.dirname(wait_for_hooks([parent], 3)[0])
    ranks = procfs.descendants([parent.pid], procfs.children_by_parent())
    parent.kill()
    local.finish(parent)
    local.wait_until(lambda: not os.path.exists(folder), "the folder to go")
    local.wait_until(lambda: not any(map(local.is_alive, ranks)), "the ranks to end")


def test_a_report_that_cannot_be_written_costs_only_a_warning(tmp_path):
    (tmp_path / "file").touch()
    result = local.succeeded(run(tmp_path / "file/report.json", "true"))
    assert "cannot write the report" in said(result)[0]


def test_from_the_single_file(report, tmp_path):
    single = tmp_path / "rankbind.pyz"
    local.succeeded(local.run(sys.executable, local.PROJECT / "tools/build_pyz.py", single))
    flags = ["run", "--per-node", 3, "--report", report]
    result = local.run(
        sys.executable, "-S", single, *flags, *faults.command("caught", 1), env=TINY_TORCH
    )
    check_verdict(result, report, "caught", 1, HOST)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_script_that_starts_its_own_ranks(method, report, tmp_path):
    source = f"""
        import multiprocessing, sys, time, torch.distributed as dist
        def work(rank):
            try:  # as torch.multiprocessing.spawn does
                dist.init_process_group("gloo", rank=rank, world_size=3)
                for step in range(1000):
                    time.sleep(0.05)
                    assert (rank, step) != (2, 30)
                    dist.barrier()
            except Exception:
                sys.exit(1)
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            ranks = [context.Process(target=work, args=[rank]) for rank in range(3)]
            [rank.start() for rank in ranks], [rank.join() for rank in ranks]
            sys.exit(1)
    """
    assert run(report, sys.executable, write_script(tmp_path, source), ranks=1).returncode == 1
    assert [(found["ranks"], found["line"]) for found in findings(report)] == [([2], 7)]


def test_a_watcher_inside_a_watcher_gives_the_only_verdict(report):
    inner = [local.RANKBIND, "run", "--per-node", 3, "--report", report]
    command = [*inner, *faults.command("raise", 1)]
    result = local.rankbind("run", "--watch", *command, env=TINY_TORCH)
    check_verdict(result, report, "raise", 1, HOST)


def test_it_says_when_it_cannot_see_hangs(report):
    parent = start(report, "--hang-timeout", 1, "sleep", 600)
    with local.running(parent):
        assert any("cannot see hangs" in line for line in parent.stderr)


def test_a_python_that_the_hook_cannot_reach_is_said_once_and_never_blamed(report, tmp_path):
    site = TINY_TORCH["PYTHONPATH"]
    hides = f'[ $RANK = 1 ] && export PYTHONPATH={site} && set -- "$1" -S "$2" sleep 1 5; exec "$@"'
    command = ["sh", "-c", hides, "sh", *faults.command("sleep", 1)]
    result = run(report, "--hang-timeout", 6, *command)
    assert result.returncode == 124
    blind, stuck = findings(report)
    assert (blind["code"], "PYTHONPATH" in blind["fix"]) == ("not-watched", True)
    assert (stuck["code"], stuck["ranks"]) == ("all-stuck", [])


def test_no_secret_in_a_verdict(report, tmp_path):
    source = """
        import os
        os.environ["DB_PASS"] = "set-by-the-script"
        secrets = [os.environ[name] for name in ("DB_PASS", "OPENAI_APIKEY")]
        raise OSError(f"{secrets} https://s3cr3tlogin@hub/a?token=abc123def at /data/shard-00017")
    """
    script, env = write_script(tmp_path, source), {"OPENAI_APIKEY": "given-to-the-job"}
    verdict = said(run(report, sys.executable, script, env=env, ranks=1))[-1]
    for text in (verdict, report.read_text()):
        assert not re.search("set-by|given-to|s3cr3t|abc123", text)
        assert "/data/shard-00017" in text


@pytest.mark.parametrize(("xid", "code"), [(79, "device-fault"), (31, "rank-failed")])
def test_a_failure_beside_a_gpus_error(xid, code, report, tmp_path):
    gpus, go = SickGpus(tmp_path), tmp_path / "go"
    script = f"until [ -e {go} ]; do sleep 0.1; done; [ $RANK = 0 ] && exec sleep 600"
    words = ["run", "--per-node", "gpu", "--report", report, "sh", "-c", script]
    parent = local.start(*gpus.prefix(), local.RANKBIND, *words, env=gpus.variables)
    gpus.wait_for_baseline(1)
    gpus.inject(1, "xid", xid)
    go.touch()
    assert local.finish(parent).returncode == 1
    found = findings(report)[-1]
    assert (found["code"], found["hosts"], found["ranks"]) == (code, [HOST], [1])
    assert gpus.addresses[1] in found["message"] and f"Xid {xid}" in found["message"]


@pytest.mark.parametrize("fault", ["sleep", "mismatch"])
def test_inspect_gives_the_watchers_verdict(fault, report):
    parent = start(report, "--stall", 2, *faults.command(fault, 1))
    with local.running(parent):
        (watched,) = local.wait_until(lambda: report.exists() and findings(report), "the verdict")
        seen = json.loads(local.rankbind("inspect", "--json", parent.pid).stdout)["findings"][0]
    same = ("code", "ranks", "file", "line", "sites")
    assert [seen[key] for key in same] == [watched[key] for key in same]


def test_a_fault_in_the_watcher_does_not_cost_the_job(tmp_path):
    source = """
        import sys
        from rankbind.cli.main import main
        from rankbind.watch.collect.collector import Collector
        Collector.beats = lambda self: 1 / 0
        sys.exit(main())
    """
    rank = [sys.executable, "-c", "import time; time.sleep(1); print('trained')"]
    result = local.run(sys.executable, write_script(tmp_path, source), "run", "--watch", *rank)
    assert local.succeeded(result).stdout == "trained\n"
    assert ["runs on unwatched" in text for text in said(result)] == [True]

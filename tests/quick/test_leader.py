"""The leader's dealings with Slurm, against an scontrol that is a shell script."""

import json
import os
import sys
import time
import types

import pytest

from rankbind.supervisor.loop import Loop
from rankbind.watch.driver import leader as leaders
from rankbind.watch.driver.loop import GuardedLoop
from rankbind.watch.protocol.messages import ASK, Status
from rankbind.watch.protocol.state import OWN, Peer, Settings
from rankbind.watch.protocol.step import begin
from rankbind.watch.record import JobRecord
from support import local
from support.watched import write_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def slurm_job(folder, source):
    """The variables of job 7, whose scontrol runs `source` in the folder."""
    (folder / "scontrol").write_text(f'#!/bin/sh\ncd "{folder}"\n{source}\n')
    (folder / "scontrol").chmod(0o755)
    path = f"{folder}:/usr/bin:/bin"
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": os.uname().nodename.partition(".")[0]}
    return {"PATH": path, "SLURM_CONF": str(folder / "scontrol"), **job}


def test_the_loop_runs_while_slurm_explains_a_signal(tmp_path, monkeypatch):
    source = (
        "touch asked; until [ -e go ]; do sleep 0.02; done; printf 'JobId=7 \\nJobState=TIMEOUT'"
    )
    for name, value in slurm_job(tmp_path, source).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(leaders, "_LAST_QUESTION", 30.0)
    loop, helpers, said, orders = Loop(), set(), [], []
    guarded = GuardedLoop(loop, helpers, lambda error: pytest.fail(repr(error)))
    output = types.SimpleNamespace(speaks_for_job=True, say=said.append, save=lambda *_, **__: None)
    output.notifier = None
    state = begin(Settings(1), {OWN: Peer(Status())}, JobRecord("7", ""), time.monotonic())
    leader = leaders.Leader(guarded, state, {}, output, orders.append)
    leader.hear(Status(signal=15))
    try:
        local.wait_until(lambda: loop.run_until((tmp_path / "asked").exists, 0.05), "the question")
        assert not orders
    finally:
        (tmp_path / "go").touch()
    assert loop.run_until(lambda: orders, 30) and orders[0].kind == ASK
    leader.hear(Status(signal=15, answers=orders[0].depth, evidence=()))
    assert loop.run_until(lambda: said, 30) and "SIGTERM at the time limit" in said[0]
    os.waitpid(helpers.pop(), 0)


def test_a_requeue_is_forbidden_before_the_script_saves_and_made_after_it(tmp_path):
    source = """case "$1 $2" in
        "show job") now=$(date +%s); printf 'JobId=7 \\n JobState=RUNNING Restarts=0 '
            grep -q Requeue=0 log && printf 'Requeue=0 '
            printf 'StartTime=1 EndTime=%s\\n WorkDir=%s\\n' $((now + 200)) "$PWD";;
        "show config") ;;
        *) sleep 0.2; echo "$*" >>log;;
        esac"""
    script = """
        import signal, time
        signal.signal(signal.SIGUSR1, lambda *_: exit(print("saved", file=open("log", "a"))))
        time.sleep(60)
    """
    flags = ["--requeue", 1, "--after-save", "echo copied >>log", "--report", "report"]
    command = ["run", *flags, "--stall", 2, sys.executable, write_script(tmp_path, script)]
    result = local.rankbind(*command, env=slurm_job(tmp_path, source), cwd=tmp_path)
    assert (tmp_path / "log").read_text().splitlines() == [
        "update JobId=7 Requeue=0",
        "saved",
        "copied",
        "update JobId=7 Requeue=1",
        "requeue 7",
    ], result.stderr
    record = json.loads((tmp_path / "report").read_text())
    assert (result.returncode, record["end"]) == (143, "requeued")

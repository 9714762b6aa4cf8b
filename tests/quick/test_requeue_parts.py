"""The parts of --requeue that need no Slurm: whom it signals, what it waits for, what it reads."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from rankbind.watch.driver import save_signal
from rankbind.watch.driver.job_notes import JobNotes
from rankbind.watch.driver.open_files import Writes
from rankbind.watch.driver.slurm_job import fields
from rankbind.watch.hook.facts import Files, Handler, ReadFile
from rankbind.watch.judge import Job, saving
from support import local
from support.evidence import training

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Arguments: the signals to handle, then `--` and a command to start, if any.
PROCESS = """
import os, signal, subprocess, sys, time
names, _, command = " ".join(sys.argv[1:]).partition("--")
for name in names.split():
    signal.signal(getattr(signal, "SIG" + name), lambda *_: None)
print(os.getpid(), flush=True)
subprocess.run(command.split()) if command else time.sleep(60)
"""
USR1, USR2, TERM = signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM


@pytest.fixture
def told(tmp_path):
    """Runs a shell line, in which PY is the above. Gives (which Python, signal) for each target."""
    (tmp_path / "process.py").write_text(PROCESS)

    def run(line, files=None, chosen=None):
        text = line.replace("PY", f"{sys.executable} {tmp_path}/process.py")
        keywords = {"stdout": subprocess.PIPE, "start_new_session": True, "env": {}}
        with subprocess.Popen(["/bin/bash", "-c", text], **keywords) as child:
            try:
                pids = [int(child.stdout.readline()) for _ in range(line.count("PY"))]
                rank = training(0, pid=pids[-1], files=files)
                targets = save_signal.find([child.pid], [rank], chosen)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        return [(pids.index(target.pid), target.signal) for target in targets]

    return run


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("PY", []),
        ("PY TERM", [(0, TERM)]),
        ("PY TERM USR1; true", [(0, USR1)]),
        ("trap true EXIT; PY; true", []),  # that shell catches every signal, only to die of it
        ("PY USR1 -- PY TERM", [(0, USR1)]),  # a trainer above its server
        ("PY TERM -- PY", []),  # a tool that would pass the signal on, and so end the script
        ("PY USR1 TERM -- /usr/bin/env LOCAL_RANK=0 PY", []),  # an agent
        ("PY USR1 TERM -- /usr/bin/env LOCAL_RANK=0 PY TERM", [(1, TERM)]),
    ],
)
def test_only_a_process_that_saves_is_signalled(line, expected, told):
    assert told(line) == expected


def test_a_chosen_signal_is_sent_only_if_it_is_handled(told):
    assert (told("PY USR1", chosen=USR2), told("PY USR2", chosen=USR2)) == ([], [(0, USR2)])


def test_handlers_of_frameworks_that_save_nothing_do_not_count(told):
    lightning = Files((Handler(TERM, ("_SignalConnector._sigterm_notifier_fn",)),))
    assert told("PY TERM", lightning) == []
    assert told("PY TERM", lightning._replace(saves_on_exception=True)) == [(0, TERM)]
    submitit = Files((Handler(USR2, ("SignalHandler.checkpoint_and_try_requeue",)),))
    assert told("PY TERM USR2", submitit) == [(0, USR2)]


def test_a_handler_that_python_does_not_know_counts_only_if_chosen(told):
    files = Files((Handler(TERM, ("save",)),))  # SIGUSR1 is caught in C, as by faulthandler
    assert told("PY USR1 TERM", files) == [(0, TERM)]
    assert told("PY USR1 TERM", files, chosen=USR1) == [(0, USR1)]


@pytest.mark.parametrize(
    ("name", "mode", "is_awaited"),
    [("last.ckpt", "wb", True), ("loss.csv", "ab", False), ("train.log", "wb", False)],
)
def test_which_open_files_are_waited_for(name, mode, is_awaited, tmp_path):
    with open(tmp_path / name, mode) as file:
        keywords = {"stdin": subprocess.PIPE, "pass_fds": [file.fileno()]}
        with subprocess.Popen(["cat"], **keywords) as writer:
            assert Writes(None).current([writer.pid]) == str(tmp_path / name) * is_awaited


def test_an_arrays_task_reads_its_own_fields():
    text = "JobId=8 ArrayJobId=7 JobName=a\n   Restarts=3\n\nJobId=7 JobName=Restarts=9\n"
    text += "   Restarts=1\n   WorkDir=/my runs\n"
    assert fields(text, "7") == {"Restarts": "1", "WorkDir": "/my runs"}


def test_notes_are_made_once_and_leave_nothing_behind(tmp_path):
    notes = JobNotes(str(tmp_path), "7")
    assert [notes.add("step", 0, name) for name in "aba"] == [True, True, False]
    assert (sorted(notes.find("step", 0)), notes.find("step", 1)) == (["a", "b"], [])
    notes.remove("step", 0)
    assert list(tmp_path.iterdir()) == []


OLD, NEW = ReadFile("/models/base.safetensors", 50.0), ReadFile("/run/step.json", 150.0)


@pytest.mark.parametrize(
    ("files", "is_warned"),
    [
        (Files(read=()), True),
        (Files(read=(OLD,), loaded=("model",)), True),
        (Files(read=(OLD, NEW)), False),
        (Files(read=(OLD,), loaded=("optimizer",)), False),
        (Files(read=(), loaded=("model",)), False),  # from where we cannot see
        (None, False),
    ],
)
def test_one_rank_that_may_have_resumed_is_enough(files, is_warned):
    job = Job([training(0, files=files), training(1, files=Files(read=()))])
    assert bool(saving.not_resumed(job, trained_since=100.0)) == is_warned


@pytest.mark.parametrize(
    ("framework", "words"),
    [
        ("transformers.trainer", "--enable_jit_checkpoint"),
        ("lightning", "Fabric"),
        ("", "set a flag"),
    ],
)
def test_the_fix_for_a_missing_handler_fits_the_framework(framework, words):
    job = Job([training(0, files=Files(frameworks=(framework,)))])
    assert words in saving.no_handler(job, "SIGUSR1").fix


@pytest.mark.parametrize("ending", ["pass", "sys.exit()", "file.close(); os._exit(0)"])
def test_a_script_that_was_told_to_save_exits_as_unfinished(ending, tmp_path):
    """It makes the parent's mark itself. Python's shutdown must still flush its file."""
    source = f"""if True:
        import glob, os, sys
        (beat,) = glob.glob(f"{{os.environ['_RANKBIND_HOOK']}}/{{os.getpid()}}-*.rank")
        open(beat.removesuffix(".rank") + ".unfinished", "w").close()
        file = open("checkpoint", "w")
        file.write("whole")
        {ending}"""
    command = ["sh", "-c", '"$@"; echo $?', "sh", sys.executable, "-c", source]
    env = {"_RANKBIND_REQUEUE": "1"}
    result = local.rankbind("run", "--watch", *command, env=env, cwd=tmp_path)
    assert (result.stdout, (tmp_path / "checkpoint").read_text()) == ("143\n", "whole")

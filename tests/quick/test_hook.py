"""The hook leaves the right evidence, and a script cannot tell that it is there."""

import glob
import os
import signal
import stat
import subprocess
import sys

import pytest

from rankbind.base import procfs
from rankbind.watch import folder as folders
from rankbind.watch import stacks
from rankbind.watch.collect import beat, observer
from rankbind.watch.collect.collector import Collector, Process
from rankbind.watch.evidence import Evidence
from support import local
from support.cluster import LAB
from support.faults import TINY_TORCH
from support.needs import need
from support.watched import watched, write_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

RAISES = """
    import atexit, faulthandler, os, sys
    def load_batch():
        raise ValueError("corrupt sample")
"""
ENDINGS = {
    "uncaught": "load_batch()",
    "own excepthook": "sys.excepthook = lambda *_: None; load_batch()",
    "excepthook that exits": "sys.excepthook = lambda *_: os._exit(1); load_batch()",
    "own faulthandler": "faulthandler.enable(); load_batch()",
    "sys.exit": "try: load_batch()\n    except ValueError: sys.exit(1)",
    "exit": "try: load_batch()\n    except ValueError: exit('giving up')",
    "os._exit": "try: load_batch()\n    except ValueError: os._exit(1)",
    "closed descriptors": "os.closerange(3, 1024); load_batch()",
    "changed folder": "os.chdir('/'); os.environ.clear(); load_batch()",
}


def line_of(stack):
    frame = stacks.own_frame(stack)
    return os.path.basename(frame.file), frame.line, frame.function


def python_of(version):
    python = LAB / f"python{version}/bin/python"
    need(python.exists(), f"Python {version} is not installed (see tests/lab/install)")
    return python


def beside_plain(source, tmp_path, python=sys.executable, env=None):
    """What a script prints, which must be the same with the hook as without it."""
    script = write_script(tmp_path, source)
    with watched(script, python=[python], env=env) as rank:
        rank.finish()
    plain = local.succeeded(local.run(python, script, env={"RANK": 0, **(env or {})}))
    assert (rank.result.stdout, rank.result.stderr) == (plain.stdout, plain.stderr)
    return plain.stdout + plain.stderr


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_exception_is_kept(ending, tmp_path):
    with watched(write_script(tmp_path, f"{RAISES}    {ENDINGS[ending]}")) as rank:
        evidence = rank.finish()
    assert evidence.status == 1
    assert (evidence.error.kind, evidence.error.message) == ("ValueError", "corrupt sample")
    assert line_of(evidence.error.stack) == ("train.py", 3, "load_batch")
    assert "rankbind" not in rank.result.stderr


@pytest.mark.parametrize("ending", ["uncaught", "sys.exit"])
def test_python_3_8(ending, tmp_path):
    script = write_script(tmp_path, f"{RAISES}    os.read(0, 1)\n    {ENDINGS[ending]}")
    with watched(script, python=[python_of("3.8")], stdin=subprocess.PIPE) as rank:
        assert line_of(rank.wait_for(lambda evidence: evidence.stack).stack)[0] == "train.py"
        assert line_of(rank.finish().error.stack) == ("train.py", 3, "load_batch")


def test_an_exit_that_the_script_catches_is_no_failure(tmp_path):
    source = f"{RAISES}    try: sys.exit(2)\n    except SystemExit: pass"
    with watched(write_script(tmp_path, source)) as rank:
        evidence = rank.finish()
    assert (evidence.status, evidence.error) == (0, None)


@pytest.mark.parametrize(
    "source",
    [
        "try: sys.exit(2)\n    except SystemExit: pass",
        "try: sys.exit(2)\n    except SystemExit: raise SystemExit(0)",
        "try: load_batch()\n    except ValueError as error: sys.last_value = error",
        "try: load_batch()\n    except ValueError as error: sys.last_value = error; sys.exit()",
    ],
)
def test_a_slow_exit_after_what_was_caught_is_no_failure(source, tmp_path):
    slow = "import threading, time; atexit.register(time.sleep, 600)"
    with watched(write_script(tmp_path, f"{RAISES}    {slow}\n    {source}")) as rank:
        assert not rank.wait_for(lambda evidence: evidence.ago is not None).has_raised


@pytest.mark.parametrize("imports", ["time", "time, threading"])
def test_a_slow_exit_after_an_exception_is_a_failure(imports, tmp_path):
    slow = f"import {imports}; atexit.register(time.sleep, 600); time.sleep(0.5)"
    with watched(write_script(tmp_path, f"{RAISES}    {slow}\n    load_batch()")) as rank:
        assert rank.wait_for(lambda evidence: evidence.has_raised).error.kind == "ValueError"


@pytest.mark.parametrize("wrapper", ["PYTHONPATH=/elsewhere exec {} $0", "exec {} -I $0"])
def test_the_hook_outlives_pythonpath(wrapper, tmp_path):
    script = write_script(tmp_path, f"{RAISES}    load_batch()")
    with watched(script, python=["sh", "-c", wrapper.format(sys.executable)]) as rank:
        assert line_of(rank.finish().error.stack) == ("train.py", 3, "load_batch")


def test_the_wait_for_the_rendezvous_ends_with_it(tmp_path):
    """Or it would count as a stall for a moment, without the grace that a rendezvous gets."""
    source = """
        import glob, json, os, time
        import torch.distributed as dist
        def idle():
            (path,) = glob.glob(os.environ["_RANKBIND_HOOK"] + "/*.rank")
            return json.loads(open(path, "rb").readline()).get("idle", 0)
        time.sleep(4)
        before = idle()
        dist.init_process_group("gloo")
        print(idle() < before)
    """
    env = local.hand_set(0, 1, local.free_port(), **TINY_TORCH)
    with watched(write_script(tmp_path, source), env=env) as rank:
        rank.finish()
    assert rank.result.stdout == "True\n", rank.result.stderr


def test_ctrl_c_is_not_lost_in_the_collectors_timer(tmp_path):
    """A callback in Python would get the signal, and the collector would swallow the exception."""
    source = """
        import gc, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        kept = [[] for _ in range(300_000)]
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            for _ in range(1000):
                gc.collect()
        except KeyboardInterrupt:
            print("interrupted")
    """
    with watched(write_script(tmp_path, source)) as rank:
        rank.finish()
    assert (rank.result.stdout, rank.result.stderr) == ("interrupted\n", "")


def test_a_syntax_error_has_its_line(tmp_path):
    with watched(write_script(tmp_path, "\nx = 1\ndef (\n")) as rank:
        assert line_of(rank.finish().error.stack)[:2] == ("train.py", 2)


def test_a_crash_has_its_exact_line(tmp_path):
    source = "import ctypes\ndef step():\n    ctypes.string_at(0)\nstep()"
    with watched(write_script(tmp_path, source)) as rank:
        evidence = rank.finish()
    assert (evidence.status, evidence.exact) == (-signal.SIGSEGV, True)
    assert line_of(evidence.stack) == ("train.py", 3, "step")


def test_a_shell_does_not_hide_the_signal(tmp_path):
    script = write_script(tmp_path, "import ctypes\nctypes.string_at(0)")
    with watched(script, python=["sh", "-c", f'{sys.executable} "$0"; exit $?']) as rank:
        evidence = rank.finish()
    assert (evidence.status, line_of(evidence.stack)[1]) == (-signal.SIGSEGV, 2)


def test_the_stack_of_a_held_gil_is_fetched_without_waking_the_call(tmp_path):
    source = "import ctypes, time\ntime.sleep(0.3)\nctypes.PyDLL(None).sleep(600)\nprint('woken')"
    with watched(write_script(tmp_path, source)) as rank:
        rank.wait_for(lambda evidence: evidence.state == "frozen")
        evidence = local.wait_until(lambda: (e := rank.evidence(True)).exact and e, "the stack")
        assert line_of(evidence.stack)[1] == 3
        rank.process.kill()
        rank.finish()
    assert (rank.result.returncode, rank.result.stdout) == (-signal.SIGKILL, "")


def test_a_running_rank_is_read_through_its_environment(tmp_path):
    source = "import time\ntry: 1 / 0\nfinally: time.sleep(600)"
    with watched(write_script(tmp_path, source)) as rank:
        rank.wait_for(lambda evidence: evidence.held)
        pid = rank.process.pid
        found = observer.of_process(pid, procfs.environ(pid))
        evidence = found.describe(Evidence(7, "node03", pid), beat.read(found.path))
        assert observer.of_process(pid, {}) is None
    assert (evidence.rank, evidence.held.kind) == (7, "ZeroDivisionError")
    assert line_of(evidence.stack)[1] == 3


def test_helpers_leave_nothing_and_are_not_taken_for_the_rank(tmp_path):
    source = """
        import ctypes, multiprocessing, subprocess, sys, warnings
        warnings.simplefilter("always")
        if __name__ == "__main__":
            subprocess.run([sys.executable, "-c", "1 / 0"], stderr=subprocess.DEVNULL)
            for method, target in (("fork", sys.exit), ("fork", ctypes.string_at), ("spawn", sys.exit)):
                helper = multiprocessing.get_context(method).Process(target=target, args=[3])
                helper.start()
                helper.join()
                print(helper.exitcode)
    """  # noqa: E501
    with watched(write_script(tmp_path, source)) as rank:
        evidence = rank.finish()
        (path,) = glob.glob(f"{rank.folder.path}/*.rank")
        assert beat.dump(path) == ""
    assert (evidence.status, evidence.error) == (0, None)
    assert (rank.result.stdout.split(), rank.result.stderr) == (["3", "-11", "3"], "")


def test_the_script_sees_no_difference(tmp_path):
    (tmp_path / "site").mkdir()
    write_script(tmp_path / "site", "mine = True", "sitecustomize.py")
    source = """
        import sys
        loaded = set(sys.modules)
        import os, signal, sitecustomize, threading, time
        print(sitecustomize.mine, sys.path, sys.excepthook, threading.active_count())
        print([line for line in open('/proc/self/status') if line.startswith('SigBlk')])
        print(signal.getsignal(signal.SIGURG), sys.getprofile(), sys.gettrace())
        print(loaded & {"json", "re", "threading", "signal"})
        print(signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]))
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.1)
        print(signal.sigwait([signal.SIGTERM]))
    """
    script, env = write_script(tmp_path, source), {"PYTHONPATH": str(tmp_path / "site")}
    with watched(script, env=env) as rank:
        assert rank.finish().source
    plain = local.succeeded(local.run(sys.executable, script, env=env))
    assert (rank.result.stdout, rank.result.stderr) == (plain.stdout, plain.stderr)


def test_trouble_in_the_hook_does_not_reach_the_script(tmp_path):
    source = """
        import os, shutil, sys, time
        import torch.distributed as dist
        asked = []
        def broken(*_):
            asked.append(1)
            raise KeyError
        dist.init_process_group("gloo")
        sys.modules["torch._C._distributed_c10d"]._dump_fr_trace_json = broken
        while len(asked) < 2:
            time.sleep(0.05)
        shutil.rmtree(os.environ["_RANKBIND_HOOK"])
        dist.destroy_process_group()
        sys.exit(5)
    """
    env = local.hand_set(0, 1, local.free_port(), **TINY_TORCH)
    with watched(write_script(tmp_path, source), env=env) as rank:
        rank.finish()
    assert (rank.result.returncode, rank.result.stderr) == (5, "")


def test_a_python_that_is_too_old_says_nothing(tmp_path):
    assert beside_plain("print(42)", tmp_path, python_of("3.6")) == "42\n"


def test_tracers_see_no_file_of_the_hook(tmp_path):
    """coverage would look for such a file when the job's folder is gone."""
    source = """
        import os, sys
        files = set()
        sys.settrace(lambda frame, *_: files.add(frame.f_code.co_filename))
        import colorsys
        try: sys.exit()
        except SystemExit: sys.settrace(None)
        print(sorted(os.path.basename(file) for file in files if not file.startswith("<")))
    """
    assert "colorsys.py" in beside_plain(source, tmp_path)


def test_a_warning_points_at_the_caller_of_a_wrapped_function(tmp_path):
    package = tmp_path / "site-packages/torch/distributed"
    package.mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    warns = "import warnings\ndef new_group(): warnings.warn('old', stacklevel=2)"
    write_script(package, warns, "distributed_c10d.py")
    source = "from torch.distributed.distributed_c10d import new_group\nnew_group()"
    env = {"PYTHONPATH": tmp_path / "site-packages"}
    assert "train.py:2: UserWarning" in beside_plain(source, tmp_path, env=env)


def test_a_profile_has_nothing_of_the_hooks_thread(tmp_path):
    source = """
        import cProfile, pstats, time
        def train():
            for _ in range(20):
                time.sleep(0.05)
        profile = cProfile.Profile()
        profile.runcall(train)
        print(sorted((key[2], row[0]) for key, row in pstats.Stats(profile).stats.items()))
    """
    assert "('train', 1)" in beside_plain(source, tmp_path, python_of("3.15"))


def test_only_the_scripts_own_threads_make_a_fork_warn(tmp_path):
    source = """
        import os, threading, time
        def fork():
            os.waitpid(os.fork() or os._exit(0), 0)
        fork()
        print("alone", flush=True)
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        fork()
    """
    with watched(write_script(tmp_path, source), python=[python_of("3.15")]) as rank:
        rank.finish()
    assert rank.result.stderr.count("is multi-threaded") == 1
    alone = source.replace("threading.Thread", "# ")
    assert beside_plain(alone, tmp_path, python_of("3.15")) == "alone\n"


@pytest.mark.parametrize("version", ["3.8", "3.15"])
def test_an_abort_in_a_native_thread_gets_the_main_threads_line(version, tmp_path):
    source = """
        import ctypes, time
        libc = ctypes.CDLL(None)
        time.sleep(0.5)
        libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, libc.abort, None); libc.pause()
    """
    with watched(write_script(tmp_path, source), python=[python_of(version)]) as rank:
        evidence = rank.finish()
    assert (evidence.status, evidence.exact) == (-signal.SIGABRT, True)
    assert line_of(evidence.stack)[1] == 4


def test_messages_are_bounded_and_keep_secrets(tmp_path):
    source = """
        import os
        password = "a local variable"
        raise OSError(f"{os.environ['HF_TOKEN']} https://me:hunter2@hub/ " + "x" * 10**7)
    """
    with watched(write_script(tmp_path, source), env={"HF_TOKEN": "hf_0123456789"}) as rank:
        message = rank.finish().error.message
        kept = glob.glob(f"{rank.folder.path}/*.rank")
        assert stat.S_IMODE(os.stat(rank.folder.path).st_mode) == 0o700
        assert max(map(os.path.getsize, kept)) < 20_000
        found = subprocess.run(["grep", "-l", "-e", "hf_0123", "-e", "a local", *kept])
        assert found.returncode == 1
    assert message.startswith("$HF_TOKEN https://(hidden)@hub/ xxx") and len(message) <= 300
    assert not os.path.exists(rank.folder.path)


def test_many_short_pythons_leave_few_files(tmp_path):
    script = write_script(tmp_path, "")
    loop = f'for i in $(seq 15); do {sys.executable} "$0"; done'
    with watched(script, python=["sh", "-c", loop]) as rank:
        rank.finish()
        assert len(glob.glob(f"{rank.folder.path}/*.rank")) == 9


def test_only_abandoned_folders_are_swept(tmp_path):
    abandoned = tmp_path / f"{folders.PREFIX}1-a"
    abandoned.mkdir()
    in_use = folders.Folder((str(tmp_path),))
    for path in (abandoned, in_use.path):
        os.utime(path, (0, 0))
    new = folders.Folder((str(tmp_path / "missing"), str(tmp_path)))
    assert set(map(str, tmp_path.iterdir())) == {in_use.path, new.path}
    in_use.close()
    new.close()


@pytest.mark.parametrize("kills", [4, 5])
def test_out_of_memory_needs_a_new_kill_in_the_cgroup(kills, tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/job\n")
    events = tmp_path / "sys/fs/cgroup/job/memory.events"
    events.parent.mkdir(parents=True)
    events.write_text("oom 9\noom_kill 4\n")
    collector = Collector("node01", 1, None, str(tmp_path))
    rank = collector.children[0] = Process(None)
    events.write_text(f"oom 12\noom_kill {kills}\n")
    collector.note_end(rank, -signal.SIGKILL)
    assert collector.gather()[0].out_of_memory == (kills == 5)

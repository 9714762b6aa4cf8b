"""--log-dir, --redirects, --tee and the filters: what reaches the files and the console."""

import os
import re
import resource
import signal
import subprocess
import sys

import pytest

from support import local, obedient
from support.local import RANKBIND, rankbind, succeeded

TWO = ["--per-node", 2]
GREET = ["sh", "-c", "echo out $RANK; echo err $RANK >&2"]


def python(code):
    return [sys.executable, "-c", f"import os, sys; rank = int(os.environ['RANK'])\n{code}"]


def files(folder):
    """By the part of their names below the job's own folder."""
    return {
        "/".join(path.parts[-2:]): path.read_bytes() for path in folder.glob("*/attempt_0/*/*.log")
    }


def console(result):
    lines = (result.stdout + result.stderr).splitlines()
    return sorted(line for line in lines if not line.startswith("rankbind: "))


@pytest.mark.parametrize(
    ("flags", "saved", "shown"),
    [
        ([], "out0 err0 out1 err1", "out0 err0 out1 err1"),
        (["--tee", 1], "out0 out1", "out0 err0 out1 err1"),
        (["--redirects", 3], "out0 err0 out1 err1", ""),
        (["--redirects", "0:1,1:2"], "out0 err1", "err0 out1"),
        (["--redirects", 3, "--tee", "1:2"], "out0 err0 out1 err1", "err1"),
        (["--tee", 3, "--local-ranks-filter", 1], "out0 err0 out1 err1", "out1 err1"),
        (["--tee", 0, "--show-ranks", 0], "", "out0 err0"),
    ],
)
def test_streams_go_where_the_flags_say(tmp_path, flags, saved, shown):
    result = succeeded(rankbind("run", *TWO, "--log-dir", tmp_path, *flags, *GREET))
    assert files(tmp_path) == {
        f"{word[3]}/std{word[:3]}.log": f"{word[:3]} {word[3]}\n".encode() for word in saved.split()
    }
    assert console(result) == sorted(f"[rank{w[3]}]: {w[:3]} {w[3]}" for w in shown.split())
    assert "err" not in result.stdout
    # Rank 0 says it, whether shown or not, and rank 1 may have spoken by then.
    assert any(line.startswith("rankbind: 2 ranks") for line in result.stderr.splitlines())


def test_without_the_flags_the_streams_are_the_parents_own(tmp_path):
    with open(tmp_path / "out", "w") as file:
        succeeded(rankbind("run", *TWO, "readlink", "/proc/self/fd/1", stdout=file))
    assert (tmp_path / "out").read_text().split() == [str(tmp_path / "out")] * 2


def test_without_a_log_dir_it_says_where_the_files_are(tmp_path):
    result = succeeded(rankbind("run", *TWO, "--redirects", 1, *GREET, env={"TMPDIR": tmp_path}))
    assert files(tmp_path) == {"0/stdout.log": b"out 0\n", "1/stdout.log": b"out 1\n"}
    assert f"are in {next(tmp_path.iterdir())};" in result.stderr


def test_a_job_with_the_same_id_overwrites_nothing(tmp_path):
    code = f"""
import os
from rankbind.base.options import Options
from rankbind.supervisor.model import Child, LocalJob
from rankbind.supervisor.parent import supervise
def start(variables, before_exec):
    before_exec()
    os.execvp("echo", ["echo", os.environ["WORD"]])
job = LocalJob([Child(3, 0, start)], "a", "id", 4, False)
supervise(job, Options(log_dir={str(tmp_path)!r}))"""
    for word in ("first", "second"):
        assert (
            local.run(sys.executable, "-c", code, env={"WORD": word}).stdout == f"[rank3]: {word}\n"
        )
    assert (files(tmp_path)["3/stdout.log"], files(tmp_path)["3.1/stdout.log"]) == (
        b"first\n",
        b"second\n",
    )


def test_lines_never_mix(tmp_path):
    code = """
for n in range(300):
    for piece in (f"{n} ", str(rank) * (n * 67), "\\n"):
        os.write(1 + n % 2, piece.encode())"""
    command = [RANKBIND, "run", "--per-node", 3, "--log-dir", tmp_path, *python(code)]
    result = succeeded(local.run("sh", "-c", '"$@" 2>&1', "sh", *command))
    expected = [f"[rank{r}]: {n} {str(r) * (n * 67)}" for r in range(3) for n in range(300)]
    assert console(result) == sorted(expected)


def test_what_a_late_rank_says_before_its_exec_cuts_no_other_ranks_line(tmp_path):
    code = f"""
import os, time
from rankbind.base.options import Options
from rankbind.base.text import say
from rankbind.supervisor.model import Child, LocalJob
from rankbind.supervisor.parent import supervise
def late(variables, before_exec):
    while not os.path.exists({str(tmp_path / "shown")!r}):
        time.sleep(0.01)
    say("2 ranks")
    before_exec()
    os.execvp("touch", ["touch", {str(tmp_path / "said")!r}])
def early(variables, before_exec):
    before_exec()
    script = r"printf '\\r10%%'; until [ -e {tmp_path}/said ]; do sleep 0.01; done"
    os.execvp("sh", ["sh", "-c", script])
job = LocalJob([Child(0, 0, late), Child(1, 1, early)], "a", "id", 2, True)
supervise(job, Options(log_dir={str(tmp_path)!r}))"""
    with local.start("sh", "-c", '"$@" 2>&1', "sh", sys.executable, "-c", code) as process:
        drawn = b"\r[rank1]: 10%"
        shown = process.stdout.buffer.read(len(drawn))
        (tmp_path / "shown").touch()
        assert shown + process.stdout.buffer.read() == drawn + b"\nrankbind: 2 ranks\n"


def test_binary_output_is_saved_exactly(tmp_path):
    command = python("sys.stdout.buffer.write(bytes(range(256)) * 4096)")
    succeeded(rankbind("run", "--log-dir", tmp_path, *command, stdout=subprocess.DEVNULL))
    assert files(tmp_path)["0/stdout.log"] == bytes(range(256)) * 4096


def test_a_line_larger_than_the_parents_memory_passes(tmp_path):
    command = [RANKBIND, "run", "--show-ranks", 0, "head", "-c", 300 << 20, "/dev/zero"]
    result = local.run("sh", "-c", 'ulimit -d 150000; "$@" | wc -c', "sh", *command)
    assert int(result.stdout) == len("[rank0]: \n") + (300 << 20)


def test_a_progress_bar_is_drawn_while_it_runs(tmp_path):
    with obedient.running(tmp_path, [*TWO, "--show-ranks", "0-1"]) as job:
        for rank, text, drawn in [
            (0, b"\r10%", b"\r[rank0]: 10%"),
            (0, b"\r20%", b"\r[rank0]: 20%"),
            (1, b"dos\r\n", b"\n[rank1]: dos\r\n"),
        ]:
            job.do(rank, f"os.write(1, {text!r})")
            assert job.process.stdout.buffer.read(len(drawn)) == drawn


@pytest.mark.parametrize("victim", ["rank", "parent"])
def test_a_kill_loses_nothing(tmp_path, victim):
    with obedient.running(tmp_path, [*TWO, "--log-dir", tmp_path / "logs"]) as job:
        job.do(1, "os.write(1, b'line\\n' * 2000 + b'last words'); note('written')")
        job.wait_for_note("written", 1)
        os.kill(job.pids[1] if victim == "rank" else job.process.pid, signal.SIGKILL)
        result = job.finish()
    assert result.stdout == "[rank1]: line\n" * 2000 + "[rank1]: last words\n"
    assert files(tmp_path / "logs")["1/stdout.log"] == b"line\n" * 2000 + b"last words"


def test_our_message_follows_the_ranks_last_words_or_says_where_they_are(tmp_path):
    command = ["--log-dir", tmp_path, *python("assert rank == 0")]
    # Rank 0 may be slower to begin than rank 1 is to fail.
    said = rankbind("run", *TWO, *command).stderr
    lines = [line for line in said.splitlines() if not line.startswith("rankbind: 2 ranks")]
    assert lines[-2] == "[rank1]: AssertionError"
    assert "rank 1 exited with status 1" in lines[-1]
    hidden = rankbind("run", *TWO, "--show-ranks", 0, *command).stderr
    with open(re.search(r"\(see (.*?)\)", hidden)[1]) as file:
        assert "AssertionError" in file.read()


def test_a_full_disk_costs_one_warning_and_no_output(tmp_path):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    flags = [*TWO, "--log-dir", tmp_path, "--redirects", 3]
    env = {"PYTHONDONTWRITEBYTECODE": 1}
    result = succeeded(rankbind("run", *flags, "seq", 1000, 9999, preexec_fn=fill_disk, env=env))
    assert result.stderr.count("warning: cannot write") == 1
    assert len(files(tmp_path)["1/stdout.log"]) == 1000
    assert console(result) == [f"[rank{r}]: {n}" for r in (0, 1) for n in range(1200, 10000)]


def test_a_log_dir_that_cannot_be_made_starts_nothing(tmp_path):
    (tmp_path / "file").touch()
    result = rankbind("run", *TWO, "--log-dir", tmp_path / "file", "echo", "started")
    local.refused(result, 2, "--log-dir=", "Not a directory")


@pytest.mark.parametrize("saves", [True, False])
def test_a_closed_console_ends_the_rank_only_if_nothing_is_saved(tmp_path, saves):
    flags = ["--log-dir", tmp_path] if saves else ["--show-ranks", 0]
    process = local.start(RANKBIND, "run", *flags, "seq", 200000)
    process.stdout.close()
    assert process.wait(local.TIMEOUT) == (0 if saves else -signal.SIGPIPE)
    process.stderr.close()
    assert not saves or files(tmp_path)["0/stdout.log"].endswith(b"\n200000\n")


def test_a_console_that_nobody_reads_delays_no_signal(tmp_path):
    with obedient.running(tmp_path, [*TWO, "--show-ranks", "0-1"], "USR1=") as job:
        job.do(0, "os.write(1, b'line\\n' * 1000000)")
        job.process.send_signal(signal.SIGUSR1)
        job.wait_for_note("USR1", 1)


def test_what_a_rank_leaves_behind_can_still_print(tmp_path):
    with obedient.running(tmp_path, ["--show-ranks", 0], count=1) as job:
        job.do(0, "leave_behind('until [ -e go ]; do sleep .05; done; echo late'); sys.exit()")
        assert job.process.wait(local.TIMEOUT) == 0
        (tmp_path / "go").touch()
        assert job.finish().stdout == "[rank0]: late\n"


@pytest.mark.parametrize("watch", [[], ["--watch"]])
def test_many_ranks_fit_a_low_limit_of_open_files_and_get_it_back(tmp_path, watch):
    flags = ["--per-node", 12, "--log-dir", tmp_path, *watch]
    command = [RANKBIND, "run", *flags, "sh", "-c", "ulimit -n"]
    result = succeeded(local.run("sh", "-c", 'ulimit -Sn 40; exec "$@"', "sh", *command))
    assert [line.split()[1] for line in console(result)] == ["40"] * 12


def test_torchruns_label_template_is_used():
    env = {"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "${role_name}$local_rank/${rank}|"}
    assert rankbind("run", *TWO, "--show-ranks", 1, *GREET, env=env).stdout == "default1/1|out 1\n"


def test_the_label_flag_beats_torchruns_variable_and_knows_the_host():
    env = {"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "unused"}
    flags = ["--show-ranks", 1, "--log_line_prefix_template", "${hostname}:$rank $$ $other|"]
    shown = rankbind("run", *TWO, *flags, *GREET, env=env).stdout
    assert shown == f"{os.uname().nodename}:1 $ $other|out 1\n"

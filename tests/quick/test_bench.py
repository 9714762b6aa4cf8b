"""`rankbind bench` compares two commands that really differ."""

import json
import sys

import pytest

from rankbind.cli.bench import variants
from rankbind.diagnose.bench import trials
from support.local import rankbind, refused, succeeded
from support.needs import need_two_cores


def paired(launched, bound):
    sides = ((trials.LAUNCHED, launched), (trials.BOUND, bound))
    return trials.compare(
        [trials.Run(side, n, value) for side, values in sides for n, value in enumerate(values)]
    )


def test_the_interval_is_students():
    result = paired([10, 20, 30, None], [11, 22, 33, 99])  # differences 1, 2, 3
    assert (result.pairs, result.difference, result.measurable) == (3, 2, False)
    assert result.high - 2 == pytest.approx(4.303 / 3**0.5)
    assert paired([10, 20, 30], [12, 22.1, 31.9]).measurable
    assert result.is_rough
    assert not paired([100, 200, 300], [101, 199, 300]).is_rough
    assert paired([1, None], [1, 1]) is None


def benched(script, *flags):
    arguments = ["--json", "--runs", 3, "--per-node", 1, "--metric", r"(\S+) units", *flags]
    result = rankbind("bench", *arguments, "--", "sh", "-c", script)
    return result.returncode, json.loads(result.stdout)


def test_bench_alternates_and_finds_a_real_difference():
    status, report = benched('echo "${OMP_NUM_THREADS:-1},000 units"', "--threads", 3)
    assert [run["value"] for run in report["runs"]] == [1000, 3000, 3000, 1000, 1000, 3000]
    assert (status, report["verdict"], report["comparison"]["difference"]) == (
        0,
        "higher when bound",
        2000,
    )


def test_bench_says_when_there_is_no_difference():
    assert benched("echo 5 units")[1]["verdict"] == "no measurable difference"


def test_a_failed_run_is_reported_and_not_averaged(tmp_path):
    status, report = benched(
        f"mkdir {tmp_path}/once && echo 99 units && echo broke && exit 9; echo 5 units"
    )
    assert (status, report["comparison"]["pairs"], report["comparison"]["launched"]) == (1, 2, 5)
    assert report["runs"][0]["failure"] == "exit status 9: broke"
    assert benched("true")[0] == 3
    refused(rankbind("bench", "--metric", "(", "true"), 2, "not a regular expression")


@pytest.mark.parametrize(
    ("command", "launched"),
    [
        ("mpirun -n 2 python t.py", "mpirun -n 2 rankbind run --bind=off -- python t.py"),
        ("srun /v/rankbind run t.py --bind", "srun /v/rankbind run --bind=off t.py --bind"),
        ("torchrun -m rankbind run t.py", "torchrun -m rankbind run --bind=off t.py"),
        (
            "srun rankbind run torchrun -m rankbind run t.py",
            "srun rankbind run torchrun -m rankbind run --bind=off t.py",
        ),
    ],
)
def test_bench_varies_the_prefix_that_is_next_to_the_program(command, launched):
    both = variants(command.split(), ["rankbind"], {})
    assert " ".join(both[trials.LAUNCHED].command) == launched
    assert " ".join(both[trials.BOUND].command) == launched.replace("=off", "=auto")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("torchrun --nproc-per-node 2 t.py", "`-m rankbind run`"),
        ("mpirun -n 1 torchrun t.py", "`-m rankbind run`"),
        ("mpirun -n 1 accelerate launch t.py", "`-m rankbind run`"),
        ("srun rankbind run python -m torch.distributed.run t.py", "`-m rankbind run`"),
        ("rankbind run --bind force t.py", "what bench varies"),
        ("rankbind run", "no program"),
    ],
)
def test_a_command_that_cannot_be_compared_is_refused(command, words):
    refused(rankbind("bench", "--", *command.split()), 2, words)


def test_a_lone_script_is_refused_before_it_runs(tmp_path):
    refused(rankbind("bench", "touch", tmp_path / "ran"), 2, "binds nothing", "--per-node")
    assert not (tmp_path / "ran").exists()


def test_bench_says_what_binding_changes():
    need_two_cores()
    result = rankbind("bench", "--runs", 2, "--per-node", 2, sys.executable, "-S", "-c", "")
    assert "Binding changes the ranks' CPUs, threads." in succeeded(result).stdout

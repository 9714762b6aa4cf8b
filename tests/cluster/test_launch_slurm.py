"""`rankbind launch` through srun, in allocations of many shapes, under both versions of Slurm."""

import shlex

import pytest

from support.cluster import shell
from support.local import (
    RANKBIND,
    check_disjoint,
    check_job,
    program,
    records,
    succeeded,
    wait_until,
)

A, B = "node01", "node02"
pytestmark = pytest.mark.xdist_group("launch-slurm")


@pytest.fixture(params=["cluster", "slurm24"])
def slurm(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("allocation", "per_node", "gpus"),
    [
        ("--ntasks-per-node=2 --gpus-per-task=1", "numa", {A: ["0,1"], B: ["0,1"]}),
        ("--ntasks-per-node=2 --gpus-per-task=1", "1", {A: ["0,1"], B: ["0,1"]}),
        ("--ntasks-per-node=2 --gpus-per-task=1", "2", {A: ["0", "1"], B: ["0", "1"]}),
        ("--ntasks-per-node=1 --gpus-per-task=2 -c2", "2", {A: ["0,1"] * 2, B: ["0,1"] * 2}),
        ("-n3 --gpus-per-task=1", "numa", {A: ["0,1"], B: ["0"]}),
        ("--gpus-per-node=2 --ntasks-per-gpu=1", "2", {A: ["0,1"] * 2, B: ["0,1"] * 2}),
        (
            "--gpus-per-node=2 --ntasks-per-node=2 --gpu-bind=single:1",
            "numa",
            {A: ["0,1"], B: ["0,1"]},
        ),
        ("--gpus-per-node=2 --cpus-per-gpu=1", "numa", {A: ["0,1"], B: ["0,1"]}),
    ],
)
def test_the_ranks_get_all_of_the_jobs_gpus(slurm, tmp_path, allocation, per_node, gpus):
    step = shell(RANKBIND, "launch", "--per-node", per_node, *program("probe", tmp_path, "connect"))
    slurm.batch(tmp_path, ["-N2", *allocation.split()], step)
    ranks = records(tmp_path)
    check_job(ranks, [host for host in gpus for _ in gpus[host]])
    assert [rank["env"]["CUDA_VISIBLE_DEVICES"] for rank in ranks] == [*gpus[A], *gpus[B]]


@pytest.mark.parametrize("where", ["outside", "inside"])
def test_an_exported_hint(slurm, tmp_path, where):
    before = ["salloc", "-N2", "--ntasks-per-node=2"] if where == "inside" else []
    command = [RANKBIND, "launch", "--via=srun", f"--hosts={A},{B}", *program("probe", tmp_path)]
    succeeded(slurm.run("login", *before, "env", "SLURM_HINT=nomultithread", *command))
    check_job(records(tmp_path), [A, B])


@pytest.mark.parametrize(
    ("per_node", "ending", "status"), [("2", "exit 7", 7), ("numa", "kill -SEGV $$", 139)]
)
def test_the_failed_ranks_status(slurm, per_node, ending, status):
    script = f'ulimit -c 0; [ "$RANK" != 1 ] || {ending}; exec tail -f /dev/null'
    command = [RANKBIND, "launch", "--per-node", per_node, "sh", "-c", script]
    result = slurm.run("login", "salloc", "-N2", "--ntasks-per-node=2", *command)
    assert result.returncode == status, result.stderr
    assert "srun: error: node0" in result.stderr


@pytest.mark.parametrize(("name", "status"), [("USR1", 0), ("KILL", 137)])
def test_a_signal_to_launch_acts_as_on_srun(cluster, tmp_path, name, status):
    """The fixture checks that no rank outlives the SIGKILL."""
    rank = f"trap 'echo got it; exit 0' USR1; touch {tmp_path}/$RANK; while :; do sleep 0.1; done"
    script = f"""{shell(RANKBIND, "launch", "sh", "-c", rank)} &
        for _ in $(seq 1200); do [ -e {tmp_path}/0 -a -e {tmp_path}/1 ] || sleep 0.1; done
        kill -{name} $!; wait $!"""
    result = cluster.run("login", "salloc", "-N2", "bash", "-c", script)
    assert result.returncode == status, result.stderr
    assert result.stdout.count("got it") == (2 if name == "USR1" else 0)


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_signal_to_the_job_reaches_each_rank_once(cluster, tmp_path, nodes):
    # The signal also ends a sleep, whose status must not become the rank's.
    rank = f"""trap 'echo got it; touch {tmp_path}/got$RANK' USR1; touch {tmp_path}/up$RANK
        until [ -e {tmp_path}/end ]; do sleep 0.1; done 2>/dev/null; exit 0"""
    launch = shell(RANKBIND, "launch", "--per-node", 2, "sh", "-c", rank)
    job = cluster.sbatch(tmp_path, [f"-N{nodes}"], launch)
    wait_until(lambda: len(list(tmp_path.glob("up*"))) == 2 * nodes, "the ranks to start")
    cluster.sh("login", f"scancel --signal=USR1 {job}")
    wait_until(lambda: len(list(tmp_path.glob("got*"))) == 2 * nodes, "the signal")
    (tmp_path / "end").touch()
    assert cluster.wait_for_batch(tmp_path).count("got it") == 2 * nodes


def test_standard_input_reaches_the_chosen_rank(cluster):
    flags = ["--via=srun", f"--hosts={A},{B}", "--engine-args=--input=1 --label"]
    line = f"echo hello | {shlex.join([RANKBIND, 'launch', *flags, 'cat'])}"
    assert succeeded(cluster.run("login", "sh", "-c", line)).stdout == "1: hello\n"


def test_from_the_shell_of_a_step(slurm, tmp_path):
    command = [RANKBIND, "launch", "--per-node=2", *program("probe", tmp_path, "connect")]
    allocation = ["salloc", "-N2", "--ntasks-per-node=2"]
    succeeded(slurm.run("login", *allocation, "srun", "-N1", "-n1", *command))
    check_job(records(tmp_path), [A, A, B, B])
    check_disjoint(records(tmp_path))


def test_launch_in_the_place_of_run_is_named(cluster):
    result = cluster.run("login", "srun", "-N2", RANKBIND, "launch", "true")
    assert result.returncode == 2
    assert "after srun, write `rankbind run`" in result.stderr

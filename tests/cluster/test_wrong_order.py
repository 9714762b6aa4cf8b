"""The prefix before a real launcher, and in the script of a job that a rank has submitted."""

import pytest

from support import local
from support.cluster import NODES, launcher_on, shell
from support.local import RANKBIND, check_disjoint, check_job, program, records, succeeded

A, B, _ = NODES
GROUP_OF_ONE = """import os, socket, time
address = os.environ.get("MASTER_ADDR", "127.0.0.1"), int(os.environ.get("MASTER_PORT", 29500))
store = socket.create_server(address), socket.create_connection(address)
time.sleep(20)"""


@pytest.fixture
def before(cluster, tmp_path):
    """Runs a command behind the prefix, in an allocation of two tasks."""

    def run(*command, script=""):
        (tmp_path / "job.sh").write_text(script)
        return cluster.run("login", "salloc", "-N2", "-n2", RANKBIND, "run", *command, cwd=tmp_path)

    return run


@pytest.mark.parametrize("name", ["srun", "openmpi4", "mpich4"])
def test_the_prefix_before_a_launcher_is_an_error(before, tmp_path, name):
    command = [*launcher_on(name, [A, B]), *program("probe", tmp_path)]
    result = before(*command)
    assert (result.returncode, records(tmp_path)) == (125, [])
    assert f"rankbind run {command[-3]} {command[-2]} ...`" in result.stderr


@pytest.mark.parametrize("name", ["srun", "openmpi4", "mpich4"])
def test_a_script_may_prepare_its_data_under_a_launcher(before, tmp_path, name):
    (tmp_path / "unpack_data.py").write_text("print('unpacked')")
    launcher = ["srun"] if name == "srun" else launcher_on(name, [A, B])
    unpack = shell(*launcher, "python", "unpack_data.py")
    script = f"{unpack}\n{shell(*program('probe', tmp_path, 'connect'))}"
    result = succeeded(before("bash", "job.sh", script=script))
    assert (result.stdout.count("unpacked"), len(records(tmp_path))) == (2, 1)
    assert "warning [split-job]" in result.stderr
    assert "rankbind run python unpack_data.py`" in result.stderr


@pytest.mark.parametrize("name", ["srun", "openmpi4", "mpich4"])
def test_a_scripts_tasks_that_each_form_a_group_of_one_are_ended(cluster, tmp_path, name):
    (tmp_path / "train.py").write_text(GROUP_OF_ONE)
    (tmp_path / "job.sh").write_text(shell(*launcher_on(name, [A, B]), "python", "train.py"))
    result = cluster.run(A, RANKBIND, "run", "bash", "job.sh", cwd=tmp_path)
    assert result.returncode
    assert "has formed a process group with the inherited WORLD_SIZE=1" in result.stderr


def test_a_script_may_use_its_launcher_for_other_work(before, tmp_path):
    (tmp_path / "t.py").touch(0o755)
    script = f"srun ls t.py; srun -N1 -n1 python t.py; {shell(*program('probe', tmp_path))}"
    assert succeeded(before("bash", "job.sh", script=script)).stdout == "t.py\n" * 2
    assert len(records(tmp_path)) == 1


def test_a_second_prefix_behind_the_launcher_makes_one_job(before, tmp_path):
    succeeded(before("srun", RANKBIND, "run", *program("probe", tmp_path, "connect")))
    check_job(records(tmp_path), [A, B])


def resubmit(cluster, folder, script):
    """From a rank whose own job keeps the nodes' first cores until the new job has ended."""
    wrapped = f"({script}); echo $? >{folder}/s; mv {folder}/s {folder}/status"
    submit = shell("sbatch", "-N2", "-n2", "-o", folder / "output", "--wrap", wrapped)
    rank = f"[ $RANK != 0 ] || {submit}; until [ -e {folder}/status ]; do sleep 0.1; done"
    first = cluster.start("login", "srun", "-w", f"{A},{B}", RANKBIND, "run", "sh", "-c", rank)
    succeeded(local.finish(first))
    return cluster.wait_for_batch(folder)


def test_a_resubmitted_job_runs_on_its_own_cpus(cluster, tmp_path):
    resubmit(cluster, tmp_path, shell("srun", RANKBIND, "run", *program("probe", tmp_path)))
    ranks = records(tmp_path)
    check_job(ranks, [rank["host"] for rank in ranks])
    check_disjoint(ranks)
    assert [rank["cpus"] for rank in ranks if rank["host"] in (A, B)] in ([[1]], [[1], [1]])


def test_a_resubmitted_script_that_forgot_srun_is_told(cluster, tmp_path):
    assert "[forgot-srun]" in resubmit(cluster, tmp_path, shell(RANKBIND, "run", "true"))

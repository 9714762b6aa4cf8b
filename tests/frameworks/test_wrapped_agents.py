"""Real agents behind the wrappers of centres' job scripts."""

import sys

import pytest

from support import local
from support.cluster import NODES, launcher_on, shell
from support.containers import apptainer_exec
from support.local import RANKBIND, check_disjoint, check_job, program, records, succeeded
from support.needs import need_modules, need_two_cores

A, B, _ = NODES
TORCHRUN = [local.BIN / "torchrun", "--nproc-per-node", 2, "--no-python"]
WRAPPERS_OWN = {"RANKBIND_DEVICE_INDEX", "LOCAL_SIZE", "PL_TRAINER_DEVICES"}


@pytest.fixture(autouse=True)
def _torch():
    need_modules("torch")


def one_per_node(cluster, *command, **keywords):
    return cluster.run("login", *launcher_on("srun", [A, B]), RANKBIND, "run", *command, **keywords)


def python_wrapper(*command):
    """Shows nothing of what it starts."""
    words = [str(word)[::-1] for word in command]
    return [sys.executable, "-c", f"import os; a = [w[::-1] for w in {words}]; os.execv(a[0], a)"]


def workers(folder):
    """torchrun itself sets no NODE_RANK."""
    ranks = records(folder)
    return [
        rank | {"env": {"NODE_RANK": rank["env"]["GROUP_RANK"]} | rank["env"]} for rank in ranks
    ]


@pytest.mark.parametrize("wrapper", ["shell text", "clean container"])
def test_an_agent_on_the_command_line_makes_one_world(cluster, tmp_path, wrapper):
    agent = [*TORCHRUN, *program("probe", tmp_path)]
    if wrapper == "shell text":
        command = ["bash", "-c", f"cd / && {shell(*agent)}"]
    else:
        command = [*apptainer_exec("--cleanenv"), *agent]
    succeeded(one_per_node(cluster, *command))
    check_job(workers(tmp_path), [A, A, B, B])
    for rank in records(tmp_path):
        assert WRAPPERS_OWN.isdisjoint(rank["env"])
        assert rank["env"]["OMP_NUM_THREADS"] == "1"


@pytest.mark.parametrize("wrapper", ["script", "opaque"])
def test_a_hidden_agent_makes_one_world_and_its_workers_are_placed_anew(cluster, tmp_path, wrapper):
    agent = [*TORCHRUN, RANKBIND, "run", *program("probe", tmp_path)]
    (tmp_path / "job.sh").write_text(shell(*agent))
    command = ["bash", tmp_path / "job.sh"] if wrapper == "script" else python_wrapper(*agent)
    succeeded(one_per_node(cluster, *command))
    ranks = records(tmp_path)
    check_job(ranks, [A, A, B, B])
    check_disjoint(ranks)
    names = ("LOCAL_SIZE", "PL_TRAINER_DEVICES", "OMP_NUM_THREADS")
    assert {tuple(rank["env"][name] for name in names) for rank in ranks} == {("2", "2", "1")}
    assert len({rank["env"]["RANKBIND_RUN_ID"] for rank in ranks}) == 1


@pytest.mark.parametrize("wrapper", ["script", "branch", "opaque", "in process"])
def test_a_hidden_standalone_is_an_error(cluster, tmp_path, wrapper):
    flags = ["--standalone", "--rdzv-conf=last_call_timeout=1", "--no-python", "sleep", "200"]
    agent = shell(TORCHRUN[0], *flags)
    (tmp_path / "job.sh").write_text(agent if wrapper == "script" else f"[ -d / ] && {agent}")
    code = f"from torch.distributed import run; run.main({flags})"
    commands = {"opaque": python_wrapper(TORCHRUN[0], *flags), "in process": ["python", "-c", code]}
    result = one_per_node(cluster, *commands.get(wrapper, ["bash", tmp_path / "job.sh"]))
    assert result.returncode
    assert "error: [split-job]" in result.stderr


def test_an_elastic_job_may_have_fewer_nodes_than_were_started(cluster, tmp_path):
    agent = [TORCHRUN[0], "--nnodes=1:2", "--rdzv-backend=c10d", f"--rdzv-endpoint={A}:23456"]
    agent += ["--rdzv-conf=last_call_timeout=1", "--no-python", "sh", "-c"]
    worker = f"sleep 2; {RANKBIND} run printenv GROUP_WORLD_SIZE"
    (tmp_path / "job.sh").write_text(f"[ $RANK = 1 ] || {shell(*agent, worker)}")
    assert succeeded(one_per_node(cluster, "bash", tmp_path / "job.sh")).stdout == "1\n"


def test_a_job_that_has_formed_may_start_an_agent_of_its_own(cluster):
    code = """import os, torch.distributed as dist
dist.init_process_group("gloo")
if dist.get_rank() == 0:
    assert os.system("torchrun --standalone --nnodes=1 --no-python true") == 0
dist.barrier()"""
    assert "split-job" not in succeeded(one_per_node(cluster, sys.executable, "-c", code)).stderr


@pytest.mark.parametrize(
    "command",
    [
        ["accelerate", "launch", "--num_processes", 2, "count.py"],
        ["accelerate", "launch", "--cpu", "count.py"],
        ["bash", "-c", "$CMD"],
    ],
    ids=["no mode", "cpu mode", "exported"],
)
def test_accelerate_on_cpus_makes_one_job(cluster, tmp_path, command):
    need_modules("accelerate")
    code = "import accelerate; a = accelerate.Accelerator(); a.wait_for_everyone()\n"
    (tmp_path / "count.py").write_text(f"{code}print(a.process_index, 'of', a.num_processes)")
    env = {"CMD": "accelerate launch count.py"}
    result = succeeded(one_per_node(cluster, *command, env=env, cwd=tmp_path))
    assert {"0 of 2", "1 of 2"} <= set(result.stdout.splitlines())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--nnodes", 2, "--node_rank", 0], "node rank 0 on both node01 and node02"),
        (["--nnodes", 2, "--rdzv_endpoint", "127.0.1.1:29502"], "127.0.1.1, a loopback address"),
    ],
)
def test_an_agents_own_mistake_fails_every_node_at_once(cluster, flags, cause):
    result = one_per_node(cluster, "torchrun", *flags, "train.py")
    assert (result.returncode, result.stderr.count(cause)) == (125, 2)


def test_accelerate_with_deepspeed_makes_one_world(cluster, tmp_path):
    need_modules("accelerate", "deepspeed")
    agent = ["--per-node", 1, "accelerate", "launch", "--use_deepspeed", "--no_python"]
    succeeded(one_per_node(cluster, *agent, *program("probe", tmp_path)))
    check_job(workers(tmp_path), [A, B])


def test_deepspeeds_workers_see_the_jobs_gpus(cluster, tmp_path):
    need_modules("deepspeed")
    agent = ["--per-node", 2, "deepspeed", "--no_python", "--no_local_rank"]
    command = [
        "env",
        "CUDA_VISIBLE_DEVICES=2,3",
        RANKBIND,
        "run",
        *agent,
        *program("probe", tmp_path),
    ]
    succeeded(cluster.run("login", *launcher_on("srun", [A, B]), *command))
    names = ("RANK", "WORLD_SIZE", "CUDA_VISIBLE_DEVICES")
    assert [[rank["env"][name] for name in names] for rank in records(tmp_path)] == [
        [str(rank), "4", "2,3"] for rank in range(4)
    ]


def test_workers_with_a_virtual_local_rank_get_cpus_of_their_own(tmp_path):
    need_two_cores()
    worker = [RANKBIND, "run", *program("probe", tmp_path)]
    succeeded(local.run(*TORCHRUN, "--virtual-local-rank", *worker))
    check_disjoint(records(tmp_path))
    assert [rank["env"]["LOCAL_RANK"] for rank in records(tmp_path)] == ["0", "0"]


def test_alone_a_bare_process_group_still_forms():
    code = "import torch.distributed as d; d.init_process_group('gloo'); print(d.get_world_size())"
    assert succeeded(local.rankbind("run", sys.executable, "-c", code)).stdout.endswith("1\n")

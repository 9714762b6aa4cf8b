"""Real PyTorch: the example, the agents, and `rankbind.torch`."""

import json
import re
import sys
import types

import pytest

import rankbind.torch
from rankbind.process.rank import Placed, Rank
from support import local
from support.cluster import LAUNCHERS, MPIS, WITH_MPI, launcher_on, mpi_launcher
from support.local import EXAMPLES, RANKBIND, check_disjoint, check_job, program, records, succeeded
from support.needs import combinations, need_modules, need_two_cores

A, B = "node01", "node02"
DDP = [EXAMPLES / "ddp.py", "--epochs", 2]


@pytest.fixture(autouse=True)
def _torch():
    need_modules("torch")


def trained(result, ranks):
    first, last = map(float, re.findall(r"loss (\S+)", succeeded(result).stdout))
    assert last < first / 2
    assert f"{ranks} ranks, " in result.stdout


def test_the_example_on_this_machine():
    trained(local.rankbind("run", "--per-node", 2, "--device", "cpu", *DDP), 2)


def test_the_example_leaves_no_thread_of_gloos_that_could_abort_its_exit():
    code = f"""
import glob, runpy
variables = runpy.run_path({str(EXAMPLES / "ddp.py")!r})
for path in glob.glob("/proc/self/task/*/comm"):
    print("thread:", open(path).read())"""
    command = ["run", "--per-node", 1, "--device", "cpu", sys.executable, "-c", code]
    threads = re.findall("thread: (.*)", succeeded(local.rankbind(*command)).stdout)
    assert threads
    assert not [name for name in threads if "gloo" in name]


@pytest.mark.parametrize("name", combinations(LAUNCHERS, ["srun", "openmpi4", "mpich5"]))
def test_the_example_across_hosts(cluster, name):
    trained(cluster.run("login", *launcher_on(name, [A, B]), RANKBIND, "run", *DDP), 2)


def test_gloo_works_where_a_hosts_name_resolves_to_loopback(broken_cluster):
    broken_cluster.sh(
        A, f'text=$(sed "s/.* {A}$/127.0.1.1 {A}/" /etc/hosts); echo "$text" > /etc/hosts'
    )
    trained(broken_cluster.run("login", *launcher_on("srun", [A, B]), RANKBIND, "run", *DDP), 2)


@pytest.mark.parametrize(
    ("name", "agent", "module"),
    [
        ("openmpi5", ["torchrun", "--nproc-per-node", 2, "--no-python"], "torch"),
        ("srun", ["--per-node", 2, "accelerate", "launch", "--no_python"], "accelerate"),
        ("mpich4", ["--per-node", 2, "deepspeed", "--no_python", "--no_local_rank"], "deepspeed"),
    ],
)
def test_an_agent_is_told_its_node_and_its_workers_divide_it(
    cluster, tmp_path, name, agent, module
):
    need_modules(module)
    worker = [RANKBIND, "run", *program("probe", tmp_path)]
    succeeded(cluster.run("login", *launcher_on(name, [A, B]), RANKBIND, "run", *agent, *worker))
    ranks = records(tmp_path)
    check_job(ranks, [A, A, B, B])
    check_disjoint(ranks)
    assert "OMPI_COMM_WORLD_LOCAL_RANK" not in ranks[1]["env"]


def test_an_agent_with_its_own_rendezvous_only_gets_the_nodes_cpus(cluster, tmp_path):
    agent = ["torchrun", "--standalone", "--nproc-per-node", 2, "-m", "rankbind", "run"]
    succeeded(
        cluster.run(
            A, *MPIS["openmpi4"].on([A]), RANKBIND, "run", *agent, *program("probe", tmp_path)
        )
    )
    check_disjoint(records(tmp_path))
    assert "PET_NNODES" not in records(tmp_path)[0]["env"]


def test_init_after_import_torch_moves_and_resizes_its_pool():
    need_two_cores()
    code = """
import json, os, torch, rankbind.torch
torch.randn(512, 512) @ torch.randn(512, 512)
before = torch.get_num_threads()
me = rankbind.init(meet="off", device="cpu")
masks = {tuple(sorted(os.sched_getaffinity(int(t)))) for t in os.listdir("/proc/self/task")}
assert masks == {me.cpus}
print(json.dumps([before, torch.get_num_threads(), rankbind.torch.loader_workers(limit=999)]))"""
    env = {"RANK": 1, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    before, after, workers = json.loads(
        succeeded(local.run(sys.executable, "-c", code, env=env)).stdout
    )
    assert before > after == workers + 1


@pytest.mark.parametrize("name", combinations(WITH_MPI, ["openmpi5", "intel", "srun-pmi2"]))
def test_mpi_and_gloo_together(cluster, name):
    """In either order: MPI first without the prefix, and gloo first with it."""
    need_modules("mpi4py")
    gloo_first = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
from mpi4py import MPI
total = torch.ones(1)
dist.all_reduce(total)
print(f"torch counts {total.item():.0f}, MPI {MPI.COMM_WORLD.allreduce(1)}")
dist.destroy_process_group()"""
    for command in (
        [sys.executable, EXAMPLES / "mpi_beside_torch.py"],
        [RANKBIND, "run", sys.executable, "-c", gloo_first],
    ):
        result = succeeded(cluster.run("login", *mpi_launcher(name, [A, B]), *command))
        assert result.stdout.count("torch counts 2, MPI 2") == 2


@pytest.mark.parametrize(("bus", "warns"), [(0x3B, False), (0x5E, True)])
def test_a_device_at_another_address_than_predicted_warns(capfd, bus, warns):
    """With a stand-in for torch.cuda: no GPU is needed, and none is proved."""
    facts = types.SimpleNamespace(pci_domain_id=0, pci_bus_id=bus, pci_device_id=0)
    torch = types.SimpleNamespace(cuda=types.SimpleNamespace(get_device_properties=lambda _: facts))
    placed = Placed(Rank("rank", "slurm", 0, 1, 0, 1, 0, 1, "a", 1), pci="0000:3b:00.0")
    rankbind.torch._compare_address(torch, placed, types.SimpleNamespace(type="cuda"))
    assert ("[wrong-device]" in capfd.readouterr().err) == warns


@pytest.mark.parametrize(
    ("hidden", "code", "package"),
    [
        ("torch", "rankbind.torch.init_process_group()", "torch"),
        ("mpi4py", "rankbind.torch.init_process_group(mpi=True)", "mpi4py"),
        ("jax", "rankbind.jax.initialize()", "jax"),
        ("lightning", "rankbind.lightning.DDPStrategy", "lightning"),
    ],
)
def test_a_missing_framework_gives_an_install_hint(hidden, code, package):
    script = f"""
import sys, rankbind
class Absent:
    def find_spec(name, *_):
        if name == {hidden!r}: raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
try: {code}
except rankbind.RankbindError as error: print(error)"""
    assert f"pip install {package}" in succeeded(local.run(sys.executable, "-c", script)).stdout

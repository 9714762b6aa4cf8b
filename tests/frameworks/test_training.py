"""Each sample is seen exactly once across the ranks, and their weights agree afterwards."""

import sys

import pytest

from support import local
from support.cases import NO_DEEPSPEED_BUILD
from support.cluster import MPIS, NODES, launcher_on, shell
from support.local import EXAMPLES, RANKBIND, check_disjoint, program, records, succeeded
from support.needs import combinations, need_modules, need_two_cores
from support.platforms import PLATFORMS

A, B, _ = NODES
OFFLINE = {"HF_HUB_OFFLINE": 1, "JAX_PLATFORMS": "cpu"}
TRAINER, FABRIC = "lightning_trainer", "lightning_fabric_loop"
AS_TASKS, AS_WORKERS = ("-N2 -n2", []), ("-N1 -n1 -c2", ["--nproc-per-node", 2])


def example(name, folder, *edits):
    return program("watch", folder, EXAMPLES / f"{name}.py", *edits)


def check_training(folder, size):
    ranks = records(folder)
    assert [len(rank["seen"]) for rank in ranks] == [24 // size] * size
    assert sorted(sample for rank in ranks for sample in rank["seen"]) == list(range(24))
    assert len({rank["weight"] for rank in ranks}) == 1
    return ranks


def with_argument(text, owner="Trainer"):
    return [f"L.{owner}(", f"L.{owner}({text}, "]


def our_strategy(module, owner="Trainer", arguments=""):
    return [
        "import torch\n",
        f"import torch, {module}\n",
        *with_argument(f"strategy={module}.DDPStrategy(){arguments}", owner),
    ]


@pytest.mark.parametrize(
    ("name", "module", "mpirun"),
    [
        (FABRIC, "lightning", "mpich4"),
        ("accelerate_loop", "accelerate", "openmpi5"),
        ("hf_trainer", "transformers", "mpich5"),
        ("deepspeed_loop", "deepspeed", "openmpi4"),
        ("jax_loop", "jax", "intel"),
    ],
)
@pytest.mark.parametrize("under", combinations(["srun", "mpirun"], ["mpirun"]))
def test_unchanged_script(cluster, tmp_path, name, module, mpirun, under):
    need_modules(module)
    launcher = launcher_on(mpirun if under == "mpirun" else "srun", [A, B])
    variables = ["env", *(f"{name}={value}" for name, value in OFFLINE.items())]
    script = example(name, tmp_path, *(NO_DEEPSPEED_BUILD if module == "deepspeed" else ()))
    succeeded(cluster.run("login", *launcher, *variables, RANKBIND, "run", *script))
    check_training(tmp_path, 2)


def test_jax_beside_torchruns_own_store(cluster, tmp_path):
    need_modules("jax", "torch")
    torchrun = ["torchrun", "--nproc-per-node", 2, "--no-python"]
    succeeded(cluster.run(A, *torchrun, *example("jax_loop", tmp_path), env=OFFLINE))
    check_training(tmp_path, 2)


# For each of Lightning's families: a launcher, a script, and the edits that give it our strategy.
OLD_PACKAGE = ["import lightning", "import pytorch_lightning"]
UNEVEN = {
    "Trainer": ("srun", TRAINER, our_strategy("rankbind.lightning")),
    "Fabric": ("mpich5", FABRIC, our_strategy("rankbind.lightning.fabric", "Fabric")),
    "pytorch_lightning": (
        "openmpi4",
        TRAINER,
        [*our_strategy("rankbind.lightning.pytorch_lightning"), *OLD_PACKAGE],
    ),
}


@pytest.fixture
def _lightning():
    need_modules("lightning", "pytorch_lightning")


@pytest.mark.usefixtures("_lightning")
class TestLightning:
    def test_srun_with_only_a_task_count_keeps_auto_requeue(self, cluster, tmp_path):
        succeeded(
            cluster.run("login", "srun", "-N2", "-n2", RANKBIND, "run", *example(TRAINER, tmp_path))
        )
        assert all(rank["requeues"] for rank in check_training(tmp_path, 2))

    @pytest.mark.parametrize(("tasks", "flags"), combinations([AS_TASKS, AS_WORKERS], [AS_WORKERS]))
    def test_a_preempted_job_requeues_itself_and_resumes(self, cluster, tmp_path, tasks, flags):
        (tmp_path / "again").mkdir()
        script = shell(
            "srun", *tasks.split(), RANKBIND, "run", *flags, *program("preempted", tmp_path)
        )
        job = cluster.sbatch(tmp_path, [*tasks.split(), "--requeue"], script)
        local.wait_for_records(tmp_path, 2)
        cluster.sh("login", f"scancel --signal=USR1 {job}")
        cluster.finish_requeued(job, tmp_path)
        ranks = records(tmp_path / "again")
        assert [(rank["epochs"], rank["world_size"]) for rank in ranks] == [([1, 2], 2)] * 2

    def test_mpirun_inside_sbatch(self, cluster, tmp_path):
        command = [*MPIS["openmpi5"].command("-n", 4), RANKBIND, "run", *example(TRAINER, tmp_path)]
        cluster.batch(tmp_path, ["-N2", "--ntasks-per-node=2"], shell(*command))
        check_training(tmp_path, 4)

    @pytest.mark.parametrize("starter", combinations(["rankbind", "lightning"], ["rankbind"]))
    def test_aws_batch(self, cluster, tmp_path, starter):
        prefix, edits, size = [RANKBIND, "run"], [], 2
        if starter == "lightning":
            prefix, edits, size = [], our_strategy("rankbind.lightning", arguments=", devices=2"), 4
        command = [*prefix, *example(TRAINER, tmp_path, *edits)]
        variables = [
            PLATFORMS["aws-batch"](n, ["10.77.0.11", "10.77.0.12"], tmp_path) for n in (0, 1)
        ]
        for node in [
            cluster.start(host, *command, env=env)
            for host, env in zip((A, B), variables, strict=True)
        ]:
            succeeded(local.finish(node))
        check_disjoint(check_training(tmp_path, size))

    @pytest.mark.parametrize("family", combinations(UNEVEN, ["Trainer", "Fabric"]))
    def test_our_strategy_on_uneven_nodes_without_the_prefix(self, cluster, tmp_path, family):
        name, script, edits = UNEVEN[family]
        succeeded(
            cluster.run("login", *launcher_on(name, [A, A, B]), *example(script, tmp_path, *edits))
        )
        ranks = check_training(tmp_path, 3)
        check_disjoint(ranks)
        assert [rank["requeues"] for rank in ranks] == [name == "srun"] * 3

    def test_our_environment_alone(self, cluster, tmp_path):
        edits = [
            "import torch\n",
            "import torch, rankbind\n",
            *with_argument("plugins=rankbind.lightning.ClusterEnvironment()"),
        ]
        succeeded(
            cluster.run("login", *launcher_on("intel", [A, B]), *example(TRAINER, tmp_path, *edits))
        )
        check_training(tmp_path, 2)

    def test_an_unchanged_script_on_uneven_nodes_is_told_both_fixes(self, cluster, tmp_path):
        result = cluster.run(
            "login", *launcher_on("srun", [A, A, B]), RANKBIND, "run", *example(TRAINER, tmp_path)
        )
        fix = "pass strategy=DDPStrategy() from rankbind.lightning, "
        fix += "or launch with srun --ntasks-per-node=N"
        assert (result.returncode, result.stderr.count(fix)) == (1, 3), result.stderr

    @pytest.mark.parametrize("prefix", [[], [RANKBIND, "run"]], ids=["no prefix", "prefix"])
    def test_lightning_starts_the_ranks_and_each_is_bound(self, tmp_path, prefix):
        need_two_cores()
        edits = our_strategy("rankbind.lightning", arguments=", devices=2, accelerator='cpu'")
        succeeded(local.run(*prefix, *example(TRAINER, tmp_path, *edits)))
        local.wait_for_records(tmp_path, 2)
        check_disjoint(check_training(tmp_path, 2))


@pytest.mark.usefixtures("_lightning")
def test_lightnings_private_mechanisms_and_our_guard():
    """One process, many constructions: each import of Lightning takes seconds."""
    succeeded(local.run(sys.executable, local.PROGRAMS / "lightning_guard.py"))

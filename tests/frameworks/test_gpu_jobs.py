"""The main job: unchanged NCCL scripts on two hosts with two emulated GPUs each.

The emulator notes each context that a process makes, so these tests see which GPU torch really
opened. Every script and every way of starting is used. ALL_CASES=1 runs all their pairs.
"""

import json
import sys
from itertools import product

import pytest

from rankbind.base.cpulist import parse_list
from support import local, simgpu
from support.cluster import MPIS, NODES, mpi_launcher
from support.local import EXAMPLES, RANKBIND, succeeded
from support.needs import combinations, need_modules

A, B, _ = NODES
HOSTS = [A, A, B, B]
NUMA_OF_GPU = (1, 0)  # the reverse of the order in which launchers deal out CPUs
SRUN = ["srun", "--kill-on-bad-exit", "-w", f"{A},{B}"]
# What goes in front of `rankbind run`, and what goes after it.
LAUNCHERS = {
    "gpus-per-node": lambda: ([*SRUN, "--ntasks-per-node=2", "--gpus-per-node=2"], []),
    # Each task sees one GPU, and the scripts take LOCAL_RANK as its index.
    # Without the flag, `run` and `check` warn and advise it.
    "gpus-per-task": lambda: (
        [*SRUN, "--ntasks-per-node=2", "--gpus-per-task=1"],
        ["--virtual-local-rank"],
    ),
    "mpirun": lambda: (MPIS["openmpi5"].on(HOSTS), []),
    "nproc-per-node": lambda: (
        [*SRUN, "--ntasks-per-node=1", "-c2", "--gpus-per-node=2"],
        ["--nproc-per-node", "gpu"],
    ),
}
# Each with the modules that it needs, and what it prints once it has trained on four ranks.
SCRIPTS = {
    "ddp": ([EXAMPLES / "ddp.py", "--epochs", 1], (), "4 ranks,"),
    "fsdp2": ([simgpu.CASES / "fsdp2.py"], (), "rank 3 of 4"),
    "lightning": ([EXAMPLES / "lightning_trainer.py"], ("lightning",), "rank 3 of 4"),
    "trainer": ([EXAMPLES / "hf_trainer.py"], ("transformers",), "rank 3 of 4"),
}
PAIRS = [
    ("ddp", "gpus-per-task"),
    ("fsdp2", "mpirun"),
    ("lightning", "gpus-per-node"),
    ("trainer", "nproc-per-node"),
]


def on_gpus(folder, version="2.11", **variables):
    return simgpu.prefix(
        SIMGPU_NUMA=",".join(map(str, NUMA_OF_GPU)),
        SIMGPU_CONTEXTS=folder / "contexts",
        PYTHONPATH=simgpu.torch_path(version),
        HF_HUB_OFFLINE=1,
        **variables,
    )


def check_placement(folder):
    """Each rank made one context, on a GPU of its own, while it was bound next to that GPU."""
    lines = (folder / "contexts").read_text().splitlines()
    contexts = sorted(map(json.loads, lines), key=lambda context: context["rank"])
    expected = [(rank, host, HOSTS[:rank].count(host)) for rank, host in enumerate(HOSTS)]
    assert [(made["rank"], made["host"], made["gpu"]) for made in contexts] == expected
    for made in contexts:
        cpulist = f"/sys/bus/pci/devices/0000:{0xA0 + made['gpu']:x}:00.0/local_cpulist"
        near = succeeded(local.run(*on_gpus(folder), "cat", cpulist)).stdout
        assert set(made["cpus"]) <= parse_list(near.strip()), made


@pytest.mark.parametrize(("script", "launcher"), combinations(product(SCRIPTS, LAUNCHERS), PAIRS))
def test_an_unchanged_script_trains_next_to_its_gpu(cluster, tmp_path, script, launcher):
    arguments, modules, last_words = SCRIPTS[script]
    need_modules(*modules)
    before, flags = LAUNCHERS[launcher]()
    emulator = on_gpus(tmp_path, "2.16" if script == "fsdp2" else "2.11")
    command = [*before, *emulator, RANKBIND, "run", *flags, sys.executable, *arguments]
    result = succeeded(cluster.run("login", *command, cwd=tmp_path))
    assert last_words in result.stdout
    assert "rankbind: warning" not in result.stderr
    check_placement(tmp_path)


def test_check_confirms_the_gpus_and_runs_an_all_reduce_on_them(cluster, tmp_path):
    before, _ = LAUNCHERS["gpus-per-task"]()
    command = [*before, *on_gpus(tmp_path), RANKBIND, "check", "--collective", "--json"]
    report = json.loads(cluster.run("login", *command).stdout)
    assert (report["devices"], report["collective"]) == (["confirmed by CUDA"], "passed")
    fixes = {found["code"]: found["fix"] for found in report["findings"]}
    assert "--virtual-local-rank" in fixes["local-rank-is-not-device"]
    check_placement(tmp_path)


def test_mpi_works_beside_nccl(cluster, tmp_path):
    need_modules("mpi4py")
    script = [sys.executable, EXAMPLES / "mpi_beside_torch.py"]
    command = [*mpi_launcher("openmpi5", HOSTS), *on_gpus(tmp_path), RANKBIND, "run", *script]
    output = succeeded(cluster.run("login", *command)).stdout
    assert output.count("torch counts 4, MPI 4") == 4
    check_placement(tmp_path)


def test_inspect_shows_the_gpus_and_the_rank_that_the_others_wait_for(cluster, tmp_path):
    before, _ = LAUNCHERS["gpus-per-node"]()
    script = [sys.executable, simgpu.CASES / "waits_for_file.py", tmp_path / "go"]
    emulator = on_gpus(tmp_path, SIMGPU_SPIN=1)  # so the waiting ranks look busy, as on a GPU
    job = cluster.start("login", *before, *emulator, RANKBIND, "run", *script)
    try:
        job_id = job.stdout.readline().strip()
        whole = cluster.run("login", RANKBIND, "inspect", "--json", "--job", job_id)
        on_host = cluster.run(B, *emulator, RANKBIND, "inspect", "--json")
    finally:
        (tmp_path / "go").touch()
        succeeded(local.finish(job))
    findings = json.loads(whole.stdout)["findings"]
    assert [found["ranks"] for found in findings if found["code"] == "rank-stuck"] == [[1]]
    ranks = json.loads(on_host.stdout)["ranks"]
    gpus = [(rank["rank"], [device["pci"] for device in rank["devices"]]) for rank in ranks]
    assert gpus == [(2, ["0000:a0:00.0"]), (3, ["0000:a1:00.0"])]

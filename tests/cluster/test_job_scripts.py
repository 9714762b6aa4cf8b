"""Job scripts with their old exports and a second prefix left in. The agents only print."""

import sys

import pytest

from support.cluster import NODES, launcher_on
from support.local import BIN, RANKBIND, succeeded

A, B, _ = NODES
AGENTS = {
    "torchrun": 'echo "$PET_NODE_RANK of $PET_NNODES, $PET_NPROC_PER_NODE each, $WORLD_SIZE"',
    "deepspeed": 'cat "${1#--hostfile=}"',
}


@pytest.fixture
def run(cluster, tmp_path):
    """The sorted output of a command on two nodes, and what else was said."""
    for name, text in AGENTS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    def on_two_nodes(*command, script="", **variables):
        (tmp_path / "job.sh").write_text(script)
        env = {"PATH": f"{tmp_path}:{BIN}:/usr/bin:/bin", "RANKBIND_TIMEOUT": 60, **variables}
        words = [*launcher_on("srun", [A, B]), RANKBIND, "run", *command]
        result = succeeded(cluster.run("login", *words, env=env, cwd=tmp_path))
        return sorted(result.stdout.splitlines()), result.stderr

    return on_two_nodes


@pytest.mark.parametrize("outer", [[], ["--agent"]], ids=["rank", "agent"])
def test_a_script_that_exports_its_world_size_and_starts_ranks_by_a_second_prefix(run, outer):
    script = "export WORLD_SIZE=4; rankbind run --per-node 2 sh -c 'echo $RANK/$WORLD_SIZE'"
    lines, said = run(*outer, "bash", "job.sh", script=script)
    assert lines == ["0/4", "1/4", "2/4", "3/4"]
    assert "warning" not in said


def test_a_world_size_that_is_meant_for_a_scripts_agent(run):
    lines, _ = run("bash", "job.sh", script="torchrun x.py", WORLD_SIZE=4)
    assert lines == ["0 of 2,  each, 4", "1 of 2,  each, 4"]


def test_a_world_size_beside_a_lone_agent(cluster, run, tmp_path):
    result = cluster.run(A, RANKBIND, "run", tmp_path / "torchrun", "x.py", env={"WORLD_SIZE": 8})
    assert succeeded(result).stdout == "0 of 1,  each, 8\n"


def test_a_text_in_which_one_task_of_a_node_starts_an_agent_is_not_refused(cluster, run, tmp_path):
    text = f"if [ $SLURM_LOCALID = 0 ]; then {tmp_path}/torchrun x.py; fi"
    result = cluster.run("login", *launcher_on("srun", [A, A]), RANKBIND, "run", "bash", "-c", text)
    assert succeeded(result).stdout.count("each") == 1


def test_a_seed_for_each_task_is_not_taken_for_two_jobs(cluster):
    task = ["bash", "-c", "exec rankbind run true --seed $((41 + SLURM_PROCID))"]
    result = cluster.run("login", *launcher_on("srun", [A, B]), *task)
    assert "warning" not in succeeded(result).stderr


def test_a_node_rank_that_the_launcher_contradicts_is_named(run):
    lines, said = run("--nnodes", 2, "--node-rank", 0, "--per-node", 1, "sh", "-c", "echo $RANK")
    assert (lines, said.count("warning")) == (["0", "1"], 1)
    assert "--node-rank=0 is ignored, because under slurm node02 is node 1" in said


@pytest.mark.parametrize(("address", "warns"), [("login", True), (A, False)])
def test_an_agents_address_that_is_not_the_first_nodes_is_named(run, address, warns):
    _, said = run("torchrun", "--master-addr", address, "x.py")
    assert ("is not that of node 0, node01" in said) == warns


def test_per_node_reaches_a_torchrun_that_needs_no_meeting(run):
    assert (
        run("--per-node=2", "--meet=off", "torchrun", "--standalone", "x.py")[0]
        == [" of , 2 each, "] * 2
    )


def test_deepspeeds_host_file_passes_a_wrapper_that_closes_descriptors(run, tmp_path):
    (tmp_path / "conda").write_text(
        f"#!{sys.executable}\nimport subprocess, sys; sys.exit(subprocess.call(sys.argv[2:]))"
    )
    (tmp_path / "conda").chmod(0o755)
    lines, _ = run("--per-node", 2, "conda", "run", "deepspeed", "x.py")
    assert lines == ["node0 slots=2"] * 2 + ["node1 slots=2"] * 2

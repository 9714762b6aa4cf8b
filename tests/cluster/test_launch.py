"""`rankbind launch` through every engine, and the platforms that start one process per node."""

import os

import pytest

from support import local
from support.cluster import LAUNCHERS, MPIS, NODES, shell
from support.local import RANKBIND, check_disjoint, check_job, program, records, succeeded
from support.platforms import PLATFORMS

A, B, C = NODES
AWKWARD = ["a b", "", "it's", '"q"', "$HOME", "*", ";", "é"]


def launch(name):
    """With the engine's folder first on PATH, as after loading its module."""
    if name == "srun":
        return [RANKBIND, "launch", "--via", "srun"]
    mpi = MPIS[name]
    variables = mpi.command()[: mpi.command().index(mpi.program)]
    if mpi.program.startswith("/usr"):
        return [*variables, RANKBIND, "launch", "--via", mpi.program]
    return [*variables, f"PATH={os.path.dirname(mpi.program)}:/usr/bin", RANKBIND, "launch"]


@pytest.mark.parametrize(
    "arguments", [AWKWARD, [":", "--bind-to", "--mca", "a", "b"]], ids=["quotes", "flags"]
)
@pytest.mark.parametrize("name", LAUNCHERS)
def test_ranks_get_arguments_variables_directory_and_all_cpus(cluster, tmp_path, name, arguments):
    command = [
        *launch(name),
        "--hosts",
        "node[02-03]",
        "--per-node",
        2,
        *program("probe", tmp_path, "connect", *arguments),
    ]
    succeeded(cluster.run("login", *command, env={"MINE": "x $y 'z'"}, cwd=tmp_path))
    ranks = records(tmp_path)
    check_job(ranks, [B, B, C, C])
    check_disjoint(ranks)
    for rank in ranks:
        assert (rank["argv"][1:], rank["cwd"], rank["env"]["MINE"]) == (
            arguments,
            str(tmp_path),
            "x $y 'z'",
        )
    assert {cpu for rank in ranks[:2] for cpu in rank["cpus"]} == os.sched_getaffinity(0)


@pytest.mark.parametrize("name", LAUNCHERS)
def test_an_uneven_host_file(cluster, tmp_path, name):
    (tmp_path / "hosts").write_text("node03  # one\r\nnode01 slots=3\r\n")
    succeeded(
        cluster.run(
            "login",
            *launch(name),
            "--hostfile",
            tmp_path / "hosts",
            *program("probe", tmp_path, "connect"),
        )
    )
    check_job(records(tmp_path), [C, A, A, A])
    assert set(records(tmp_path)[0]["cpus"]) == os.sched_getaffinity(0)


@pytest.mark.parametrize(
    ("per_node", "hosts"), [([], [A, A, B, B]), (["--per-node", "numa"], [A, B])]
)
@pytest.mark.parametrize("name", ["srun", "openmpi5", "intel"])
def test_hosts_come_from_the_allocation(cluster, tmp_path, name, per_node, hosts):
    command = [RANKBIND, "launch"] if name == "srun" else launch(name)
    cluster.batch(
        tmp_path,
        ["-N2", "--ntasks-per-node=2"],
        shell(*command, *per_node, *program("probe", tmp_path, "connect")),
    )
    check_job(records(tmp_path), hosts)


def test_a_pbs_allocation(cluster, tmp_path):
    (tmp_path / "nodes").write_text("node02\nnode02\nnode03\nnode03\n")
    env = {"PBS_JOBID": "1.server", "PBS_NODEFILE": tmp_path / "nodes"}
    succeeded(cluster.run(B, *launch("mpich4"), *program("probe", tmp_path, "connect"), env=env))
    check_job(records(tmp_path), [B, B, C, C])


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_rank_that_dies_after_the_roll_call_stops_the_job(cluster, name):
    script = '[ "$RANK" != 1 ] || exit 3; exec tail -f /dev/null'
    result = cluster.run("login", *launch(name), "--hosts", f"{A},{B}", "sh", "-c", script)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr


def pod(cluster, node, platform, hosts, folder, *command):
    """The container's command, under the host name that the platform would give it."""
    named = ["unshare", "--uts", "sh", "-c", 'hostname "$0"; exec "$@"', hosts[node]]
    return cluster.start(
        NODES[node], *named, *command, env=PLATFORMS[platform](node, hosts, folder)
    )


@pytest.mark.parametrize("platform", PLATFORMS)
def test_platform(broken_cluster, tmp_path, platform):
    """Nodes start in reverse, and the first one's name resolves only after they have."""
    cluster, hosts = broken_cluster, [f"train-workers-0-{node}" for node in range(3)]
    per_node = 3 if platform == "pytorchjob" else 2  # that one states it
    flags = [] if platform == "pytorchjob" else ["--per-node", 2]
    command = [RANKBIND, "run", *flags, *program("probe", tmp_path, "connect")]
    pods = [pod(cluster, node, platform, hosts, tmp_path, *command) for node in (2, 1, 0)]
    local.wait_until(lambda: "rankbind" in cluster.sh(A, "ss -ltnp"), "the first node to listen")
    for node in NODES:
        cluster.sh(node, f"echo 10.77.0.11 {hosts[0]} >> /etc/hosts")
    for process in pods:
        succeeded(local.finish(process))
    check_job(records(tmp_path), [host for host in hosts for _ in range(per_node)])


def test_a_missing_node_is_named(cluster, tmp_path):
    result = local.finish(
        pod(cluster, 0, "sagemaker", NODES, tmp_path, RANKBIND, "run", "--timeout", 1, "true")
    )
    assert result.returncode == 125
    assert "nodes 1-2 of 3 on node[02-03]" in result.stderr

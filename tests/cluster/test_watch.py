"""--watch and --max-restarts across hosts, under each launcher, on a stand-in for torch."""

import json
import sys

import pytest

from support import faults, local
from support.cluster import LAUNCHERS, NODES, WITH_MPI, launcher_on, mpi_launcher, shell
from support.containers import apptainer_exec
from support.faults import (
    TINY_TORCH,
    check_restarts,
    check_verdict,
    findings,
    said,
    wait_for_training,
)
from support.local import RANKBIND, program, succeeded
from support.needs import need_modules
from support.platforms import PLATFORMS

A, B, C = NODES
SIX = [A, A, B, B, C, C]
TINY = ["env", f"PYTHONPATH={TINY_TORCH['PYTHONPATH']}"]


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.json"


def watched(report, *flags):
    return [*TINY, RANKBIND, "run", "--report", report, *flags]


def by_hand(cluster, report, *words):
    """One parent on each host, with two ranks."""
    flags = ["--per-node", 2, "--nnodes", 3, "--master-addr", A, "--master-port", 29500]
    return [
        cluster.start(host, *watched(report, *flags, "--node-rank", node), *words)
        for node, host in enumerate(NODES)
    ]


@pytest.mark.parametrize("name", LAUNCHERS)
@pytest.mark.parametrize(("fault", "culprit"), [("finally", 3), ("segv", 0)])
def test_every_launcher_returns_the_culprits_status(cluster, report, name, fault, culprit):
    command = [*watched(report), *faults.command(fault, culprit)]
    result = cluster.run("login", *launcher_on(name, SIX), *command)
    check_verdict(result, report, fault, culprit, SIX[culprit])


def test_a_hang_under_srun_k(cluster, report):
    command = [*watched(report, "--hang-timeout", 2), *faults.command("sleep", 4)]
    check_verdict(
        cluster.run("login", *launcher_on("srun", SIX), "-K", *command), report, "sleep", 4, C
    )


@pytest.mark.parametrize("via", ["slurm", "openmpi"])
def test_launch(cluster, report, via):
    flags = ["--via", via, "--hosts", ",".join(NODES), "--per-node", 2, "--report", report]
    root = {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
    result = cluster.run(
        "login", RANKBIND, "launch", *flags, *faults.command("segv", 5), env=TINY_TORCH | root
    )
    check_verdict(result, report, "segv", 5, C)


def test_a_platform(cluster, report, tmp_path):
    command = [*watched(report, "--per-node", 2), *faults.command("raise", 2)]
    variables = PLATFORMS["aws-batch"]
    nodes = [
        cluster.start(h, *command, env=variables(n, [A, B], tmp_path)) for n, h in enumerate((A, B))
    ]
    first, second = map(local.finish, nodes)
    check_verdict(first, report, "raise", 2, B)
    assert (second.returncode, said(second)) == (1, [])


@pytest.mark.parametrize(("outside", "flags"), [(False, []), (True, []), (True, ["--pid"])])
def test_apptainer(cluster, report, outside, flags):
    container, prefix = apptainer_exec(*flags), watched(report, "--hang-timeout", 4)
    command = [*prefix, *container] if outside else [*container, *prefix]
    result = cluster.run("login", *launcher_on("srun", [A, B]), *command, *faults.command("gil", 1))
    check_verdict(result, report, "gil", 1, B)


def test_a_container_that_cleans_the_environment_is_watched_from_inside(cluster, report):
    inside = [*watched(report, "--hang-timeout", 4), *faults.command("sleep", 1)]
    command = [RANKBIND, "run", *apptainer_exec("--cleanenv"), *inside]
    result = cluster.run("login", *launcher_on("srun", [A, B]), *command)
    check_verdict(result, report, "sleep", 1, B)


@pytest.mark.parametrize("name", WITH_MPI)
def test_mpi_init_still_works(cluster, tmp_path, name):
    need_modules("mpi4py")
    command = [RANKBIND, "run", "--watch", *program("mpi_after", tmp_path, "prefix")]
    assert said(succeeded(cluster.run("login", *mpi_launcher(name, [A, B]), *command))) == []
    assert len(local.records(tmp_path)) == 2


@pytest.mark.parametrize("node", [0, 2])
def test_a_host_that_stays_cut_off_ends_the_job_at_the_time_out(broken_cluster, report, node):
    flags = ["--hang-timeout", 30, "--max-restarts", 1]
    parents = by_hand(broken_cluster, report, *flags, *faults.command("none", 0))
    wait_for_training(broken_cluster)
    broken_cluster.sh("switch", f"ip link set {NODES[node]} nomaster")
    results = [local.finish(parent) for parent in parents]
    assert [result.returncode for result in results] == [124, 124, 124]
    heard = [text for n, result in enumerate(results) if n != node for text in said(result)]
    (verdict,) = [text for text in heard if "[" in text.partition(": ")[2][:9]]
    assert "[host-lost]" in verdict and f"on {NODES[node]}" in verdict
    assert [found["ranks"] for found in findings(report)] == [[2 * node, 2 * node + 1]]


def test_a_link_that_heals_is_said_and_taken_back(broken_cluster, report):
    parents = by_hand(broken_cluster, report, *faults.command("none", 0, steps=300))
    wait_for_training(broken_cluster)
    broken_cluster.sh("switch", f"ip link set {C} nomaster")
    local.wait_until(lambda: report.exists() and findings(report), "the host to be missed")
    broken_cluster.sh("switch", f"ip link set {C} master br0")
    first, _, _ = (succeeded(local.finish(parent)) for parent in parents)
    lost, back = said(first)
    assert "[host-lost]" in lost and f"{C} is not lost after all" in back
    assert findings(report) == []


def test_a_broken_link_alone_does_not_end_the_job(broken_cluster, report):
    parents = by_hand(broken_cluster, report, *faults.command("none", 0, steps=400))
    wait_for_training(broken_cluster)
    own_address = broken_cluster.sh(C, "ss -Htnp state established | grep rankbind").split()[2]
    chain = "add table inet t; add chain inet t c { type filter hook input priority 0; }"
    rule = f"add rule inet t c tcp dport {own_address.rpartition(':')[2]} reject with tcp reset"
    broken_cluster.sh(C, shell("nft", f"{chain}; {rule}"))
    first, second, _ = (succeeded(local.finish(parent)) for parent in parents)
    assert ["runs on unwatched" in text for text in said(first)] == [True]
    assert (said(second), findings(report)) == ([], [])


def test_scancel_blames_nobody(cluster, report):
    command = [*watched(report, "--max-restarts", 1), *faults.command("none", 0)]
    job = cluster.start("login", *launcher_on("srun", SIX), *command)
    wait_for_training(cluster)
    cluster.sh("login", "scancel --signal=TERM $(squeue -h -o %i)")
    (line,) = said(local.finish(job))
    assert "no rank is at fault" in line
    record = json.loads(report.read_text())
    assert (record["status"], record["end"], findings(report)) == (143, "cancelled", [])


@pytest.mark.parametrize("name", LAUNCHERS)
def test_restarts(cluster, tmp_path, name):
    command = [RANKBIND, "run", "--max-restarts", 2, *program("flaky", tmp_path, 2, "kill")]
    succeeded(cluster.run("login", *launcher_on(name, [A, B, C]), *command))
    check_restarts(tmp_path, size=3, attempts=3)


def torchrun(node, *words):
    flags = ["--nnodes", 2, "--nproc-per-node", 2, "--master-addr", A, "--node-rank", node]
    return ["torchrun", *flags, *words]


def test_below_torchruns_agent(cluster, report):
    need_modules("torch")
    command = ["--no-python", *watched(report), *faults.command("finally", 3)]
    agents = [cluster.start(host, *torchrun(node, *command)) for node, host in enumerate((A, B))]
    first, _ = map(local.finish, agents)
    check_verdict(first, report, "finally", 3, B)


def test_above_torchruns_agent(cluster, report):
    need_modules("torch")
    worker = ["sh", "-c", f'PYTHONPATH=$PYTHONPATH:{TINY_TORCH["PYTHONPATH"]} exec "$@"', "sh"]
    agent = ["torchrun", "--nproc-per-node", 2, "--no-python", *worker]
    command = [RANKBIND, "run", "--report", report, *agent, *faults.command("kill", 3)]
    result = cluster.run("login", *launcher_on("srun", [A, B]), *command)
    check_verdict(result, report, "kill", 3, B)


@pytest.mark.parametrize("fault", ["raise", "sleep"])
def test_above_a_tool_that_starts_its_own_workers(cluster, report, fault):
    """As `tune run` and `axolotl train` do. It is rank 1 of 2 to us, and its workers 2-3 of 4."""
    need_modules("torch")
    tool = [
        sys.executable,
        "-c",
        "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)",
    ]
    worker = ["sh", "-c", f'PYTHONPATH=$PYTHONPATH:{TINY_TORCH["PYTHONPATH"]} exec "$@"', "sh"]
    agent = ["torchrun", "--nproc-per-node", 2, "--no-python", *worker, *faults.command(fault, 3)]
    command = [RANKBIND, "run", "--report", report, "--hang-timeout", 10, *tool, *agent]
    result = cluster.run("login", *launcher_on("srun", [A, B]), *command)
    check_verdict(result, report, fault, 3, B)


def test_restarts_below_torchruns_agent(cluster, tmp_path):
    need_modules("torch")
    agent = ["torchrun", "--nproc-per-node", 2, "--no-python"]
    command = [RANKBIND, "run", "--max-restarts", 1, *program("flaky", tmp_path, 1, "exit")]
    succeeded(cluster.run(A, *agent, *command))
    check_restarts(tmp_path, size=2, attempts=2)
    again = json.loads((tmp_path / "1-0.json").read_text())["env"]
    assert (
        again.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    )  # that one has the old attempt's keys

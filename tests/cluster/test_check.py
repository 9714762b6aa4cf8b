"""Before the job: make each fault, see its finding, apply the printed fix, and see it gone."""

import json
import os
import sys

import pytest

from support import local, machines
from support.cluster import MPIS, launcher_on
from support.findings import check, fixes, quoted
from support.local import RANKBIND, program, records, succeeded
from support.needs import need, need_modules

A, B, C = "node01", "node02", "node03"


@pytest.mark.parametrize("launcher", [["srun", "-N3", "-n3"], "openmpi4"], ids=["srun", "openmpi4"])
def test_one_core(cluster, launcher):
    launcher = MPIS[launcher].on([A, B]) if isinstance(launcher, str) else launcher
    result = check(cluster, launcher)
    (finding,) = json.loads(result.stdout)["findings"]
    assert finding["message"].startswith("node[01-0")
    assert finding["when"] == ["as launched", "with rankbind run"][: 1 + (launcher[0] == "srun")]
    assert fixes(check(cluster, [*launcher, *quoted(fixes(result)["one-core"])])) == {}


def test_a_node_that_differs(broken_cluster):
    first = min(os.sched_getaffinity(0))
    # As when the other CPUs are offline: they are not listed, and have no topology.
    broken_cluster.sh(
        C,
        f"""cd /sys/devices/system/cpu; echo {first} > /run/online; mount --bind /run/online online
        for cpu in cpu[0-9]*; do [ $cpu = cpu{first} ] || mount -t tmpfs empty $cpu; done""",
    )
    srun = ["srun", "--ntasks-per-node=1", "-c2", "--cpu-bind=none"]
    (finding,) = json.loads(check(broken_cluster, [*srun, "-N3"]).stdout)["findings"]
    assert (finding["code"], finding["hosts"]) == ("odd-node", [C])
    assert fixes(check(broken_cluster, [*srun, "-N2", "--exclude", C])) == {}


def test_check_says_that_a_job_will_fail(cluster):
    result = check(
        cluster,
        [*launcher_on("srun", [A, B]), "sh", "-c", '[ $SLURM_PROCID = 1 ] || exec "$@"', "-"],
        "--timeout",
        1,
    )
    assert list(fixes(result)) == ["cannot-start"]
    assert "rank 1 of 2 on node02" in result.stdout


@pytest.mark.parametrize(
    ("code", "setting"),
    [
        ("cannot-start", "MASTER_ADDR=localhost"),
        ("stale-variable", "RANK=0"),
        ("stale-variable", "RANK=1"),
    ],
)
def test_a_left_over_variable_is_unset(cluster, code, setting):
    srun = [*launcher_on("srun", [A, B]), "env", setting]
    found = fixes(check(cluster, srun))
    assert list(found) == [code]
    assert found[code].startswith("unset ")
    assert fixes(check(cluster, [*srun, "env", "-u", setting.partition("=")[0]])) == {}


@pytest.mark.parametrize(
    "fault", [["MASTER_PORT=http"], ["RANK=5", "WORLD_SIZE=8", "LOCAL_RANK=0"], ["SLURM_LOCALID=x"]]
)
def test_a_fault_that_every_rank_has_is_reported_once(cluster, fault):
    result = check(cluster, [*launcher_on("srun", [A, A, B, B]), "env", *fault])
    assert list(fixes(result)) == ["cannot-start"]
    assert fault[0] in result.stdout


def test_a_misspelt_variable_is_corrected(cluster):
    srun = [*launcher_on("srun", [A, B]), "env"]
    (meant,) = quoted(fixes(check(cluster, [*srun, "RANKBIND_POLCY=numa"]))["unknown-variable"])
    assert fixes(check(cluster, [*srun, f"{meant}=numa"])) == {}


def test_check_with_a_real_all_reduce(cluster):
    need_modules("torch")
    srun = [*launcher_on("srun", [A, B]), "env", "GLOO_SOCKET_IFNAME=absent0"]
    found = fixes(check(cluster, srun, "--collective", "--timeout", 20))
    assert list(found) == ["collective-failed"]
    cured = [*srun, "env", "-u", *quoted(found["collective-failed"])]
    result = succeeded(check(cluster, cured, "--collective"))
    assert json.loads(result.stdout)["collective"] == "passed"


def test_check_under_torchrun(cluster):
    need_modules("torch")
    result = cluster.run(A, "torchrun", "--nproc-per-node", 2, "-m", "rankbind", "check", "--json")
    assert fixes(result) == {}
    assert json.loads(result.stdout)["job"]["world_size"] == 2


def test_cyclic_order_matters_only_to_tensor_parallelism(cluster):
    srun = ["srun", "-N2", "--ntasks-per-node=2", "--cpu-bind=none", "-m", "cyclic"]
    assert fixes(check(cluster, srun)) == {}
    hint = ["env", "CUDA_DEVICE_MAX_CONNECTIONS=1"]
    fix = fixes(check(cluster, [*srun, *hint]))["cyclic-order"]
    assert fixes(check(cluster, [*srun, *quoted(fix), *hint])) == {}


def test_agents_that_never_joined_are_a_split_job(cluster):
    need_modules("torch")
    srun, worker = launcher_on("srun", [A, B]), ["-m", "rankbind", "run", "printenv", "WORLD_SIZE"]
    split = cluster.run("login", *srun, "torchrun", "--standalone", *worker)
    assert (split.returncode, split.stdout) == (1, "")
    fix = split.stderr.partition("[split-job]")[2].partition("\n")[0]
    joined = succeeded(cluster.run("login", *srun, *quoted(fix), "torchrun", *worker))
    assert joined.stdout.split() == ["2", "2"]
    assert "rankbind: warning" not in joined.stderr


@pytest.mark.parametrize(
    ("hosts", "flags", "errors"), [([A, B], [], 2), ([A, B], ["--meet", "off"], 0), ([A], [], 0)]
)
def test_standalone_agents_whose_workers_lack_the_prefix(cluster, tmp_path, hosts, flags, errors):
    agent = tmp_path / "torchrun"  # only its name and flags matter here
    agent.symlink_to("/usr/bin/true")
    command = [*launcher_on("srun", hosts), RANKBIND, "run", *flags, agent, "--standalone", "x.py"]
    result = cluster.run("login", *command)
    assert (result.stderr.count("[split-job]"), result.returncode) == (errors, 125 if errors else 0)


@pytest.mark.parametrize(
    ("dialect", "name"), [("srun", "srun"), ("hydra", "mpich5"), ("intel", "intel")]
)
def test_plan_as_gives_flags_that_the_launcher_obeys(cluster, tree, tmp_path, dialect, name):
    """A described machine of two cores whose GPUs run opposite to them, so no default would fit."""
    need({0, 1} <= os.sched_getaffinity(0), "needs CPUs 0 and 1")
    root = tree(
        machines.regular(
            1, 2, 1, threads=1, gpus=[machines.Gpu("nvidia", 1), machines.Gpu("nvidia", 0)]
        )
    )
    flags = succeeded(local.rankbind("plan", "--machine", root, "--as", dialect)).stdout.split()
    launcher = ["srun", "-N1", "--exclusive"] if name == "srun" else MPIS[name].command("-n", 2)
    numbered = ["sh", "-c", 'RANK=${PMI_RANK:-$SLURM_PROCID} exec "$@"', "-"]
    succeeded(cluster.run(A, *launcher, *flags, *numbered, *program("probe", tmp_path)))
    assert [rank["cpus"] for rank in records(tmp_path)] == [[1], [0]]


def test_the_all_reduce_runs_in_a_python_without_rankbind(tmp_path):
    need_modules("torch")
    python = tmp_path / "python"
    blocked = 'import sys; sys.modules["rankbind"] = None'
    python.write_text(
        f"""#!/bin/sh\ntouch "$0.$RANK"\nexec "{sys.executable}" -c '{blocked}'"$2"\n"""
    )
    python.chmod(0o755)
    result = local.rankbind("check", "--collective", "--json", "--per-node", 2, "--python", python)
    assert json.loads(result.stdout)["collective"] == "passed"
    assert sorted(path.suffix for path in tmp_path.glob("python.*")) == [".0", ".1"]

"""rankbind.pyz, on interpreters that see no installed package."""

import os
import sys

import pytest

from support import local
from support.cluster import LAB, launcher_on
from support.local import check_disjoint, check_job, program, records, succeeded
from support.needs import PROJECT, need, need_modules, need_two_cores
from support.shipped import check_watched_crash

pytestmark = pytest.mark.xdist_group("single file")
HOSTS = ["node01", "node01", "node02", "node02"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("pyz") / "rankbind.pyz"
    succeeded(local.run(sys.executable, PROJECT / "tools/build_pyz.py", path))
    assert os.access(path, os.X_OK)
    return path


@pytest.fixture
def pyz(file):
    return [sys.executable, "-I", "-S", file]


def test_it_runs_ranks(pyz, tmp_path):
    need_two_cores()
    succeeded(local.run(*pyz, "run", "--per-node", 2, *program("probe", tmp_path)))
    check_disjoint(records(tmp_path))
    assert local.run(*pyz, "run", "--per-node", 1, "sh", "-c", "exit 7").returncode == 7


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("env", "alone"),
        ("snapshot", "rankbind-machine"),
        ("plan", "NUMA"),
        ("check", "The job will start"),
        ("inspect 1", ""),
        ("ticket", "rankbind-machine"),
        ("launch --per-node 1 echo started", "started"),
        ("bench --runs 2 --per-node 2 true", "Result"),
    ],
)
def test_every_command_works_with_no_other_package(pyz, command, shown):
    need_two_cores()
    with local.running(local.start("sleep", 300)) as sleeper:
        result = local.run(*pyz, *command.replace("inspect 1", f"inspect {sleeper.pid}").split())
    assert (shown or str(sleeper.pid)) in succeeded(result).stdout


def test_it_watches_and_reports(pyz, tmp_path):
    check_watched_crash(pyz, tmp_path)


@pytest.mark.parametrize("name", ["openmpi5", "mpich4"])
def test_across_hosts(cluster, pyz, tmp_path, name):
    wrapped = ["sh", "-c", '"$@"; exit', "-"]  # makes it start a helper from inside the zip
    command = [*wrapped, *pyz, "run", *program("probe", tmp_path, "connect")]
    succeeded(cluster.run("login", *launcher_on(name, HOSTS), *command))
    check_job(records(tmp_path), HOSTS)


def test_as_torchruns_script(file, tmp_path):
    need_modules("torch")
    need_two_cores()
    probe = local.PROGRAMS / "probe.py"
    succeeded(local.run("torchrun", "--nproc-per-node", 2, file, "run", probe, tmp_path))
    assert len(records(tmp_path)) == 2
    check_disjoint(records(tmp_path))


@pytest.mark.parametrize("manner", ["executed", "given to python", "installed"])
def test_the_users_python_settings_pass_through_and_do_it_no_harm(file, tmp_path, manner):
    for name in ("select", "errno", "_json", "resource", "signal"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    env = {"PYTHONPATH": str(tmp_path)}
    commands = {"given to python": [sys.executable, file], "installed": [local.RANKBIND]}
    if manner == "executed":  # only then can it speak before its Python has failed
        env["PYTHONHOME"] = "/absent"
    result = local.run(*commands.get(manner, [file]), "run", "--per-node", 1, "env", env=env)
    assert {f"{name}={value}" for name, value in env.items()} <= {*succeeded(result).stdout.split()}


def test_an_old_python_is_told_what_it_needs(file):
    old = LAB / "python3.6/bin/python"
    need(old.exists(), "Python 3.6 is not installed (see tests/lab/install)")
    local.refused(local.run(old, file, "run", "true"), 125, "needs Python 3.10", "is 3.6")

"""docs/site.md: one installation as a module, for users with Pythons of their own."""

import os
import sys

import pytest

from support import local
from support.cluster import shell
from support.containers import apptainer_exec
from support.local import check_disjoint, check_job, records, succeeded
from support.needs import PROJECT, need, need_modules
from support.shipped import check_watched_crash

pytestmark = pytest.mark.xdist_group("site")
MODULES = "/usr/share/modules/init/bash"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed with a Python that has no torch, and with a default of the site's."""
    need(os.path.exists(MODULES), "Environment Modules is not installed (see tests/lab/install)")
    folder = tmp_path_factory.mktemp("site")
    succeeded(local.run(sys.executable, "-m", "venv", "--without-pip", folder / "python"))
    succeeded(local.run(folder / "python/bin/python", PROJECT / "tools/install_module.py", folder))
    (modulefile,) = folder.glob("modulefiles/rankbind/*")
    modulefile.write_text(
        modulefile.read_text().replace("#setenv RANKBIND_PORT", "setenv RANKBIND_PORT")
    )
    return folder


def loaded(prefix, line):
    return f". {MODULES}; module use {prefix}/modulefiles; module load rankbind; {line}"


def test_scripts_and_the_collective_use_the_users_python(prefix, tmp_path):
    need_modules("torch")
    (tmp_path / "train.py").write_text(
        "import os, sys; print(sys.prefix, os.environ['MASTER_PORT'])"
    )
    line = "command -v rankbind; rankbind run train.py; rankbind check --collective --device cpu"
    output = succeeded(local.run("bash", "-c", loaded(prefix, line), cwd=tmp_path)).stdout
    assert output.startswith(f"{prefix}/bin/rankbind\n{sys.prefix} 24")
    assert "All-reduce: passed" in output


def test_it_watches_and_reports(prefix, tmp_path):
    check_watched_crash(["bash", "-c", loaded(prefix, 'rankbind "$@"'), "-"], tmp_path)


def test_the_command_starts_whatever_the_users_python_settings(prefix):
    line = "PYTHONHOME=/absent rankbind launch --per-node 1 printenv PYTHONHOME"
    assert succeeded(local.run("bash", "-c", loaded(prefix, line))).stdout == "/absent\n"


def test_torchrun_inside_apptainer(cluster, prefix, tmp_path):
    need_modules("torch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    worker = [prefix / "bin/rankbind", "run", local.PROGRAMS / "probe.py", tmp_path]
    image = apptainer_exec("--env", f"PREPEND_PATH={local.BIN}")
    line = shell("srun", "-c2", "rankbind", "run", *image, *torchrun, *worker)
    script = shell("bash", "-c", loaded(prefix, line))
    cluster.batch(tmp_path, ["-N2", "--ntasks-per-node=1", "-c2"], script)
    check_job(records(tmp_path), ["node01", "node01", "node02", "node02"])
    check_disjoint(records(tmp_path))

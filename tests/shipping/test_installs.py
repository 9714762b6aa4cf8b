"""Each way to install the package gives a program that does its main job outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import tarfile

import pytest

from support import local
from support.cluster import LAB
from support.local import EXAMPLES, succeeded
from support.needs import PROJECT, need, need_modules, need_programs
from support.shipped import check_watched_crash

pytestmark = pytest.mark.xdist_group("shipping")


def call(*command, **keywords):
    """With the user's environment, which tells pip where its index is."""
    words = list(map(str, command))
    return succeeded(subprocess.run(words, capture_output=True, text=True, **keywords)).stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source") / "rankbind"
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    return shutil.copytree(PROJECT, folder, ignore=leftovers)


@pytest.fixture(scope="module")
def wheel(source):
    need_modules("build")
    call(sys.executable, "-m", "build", source)  # the sdist, and the wheel from that
    with tarfile.open(next(source.glob("dist/*.tar.gz"))) as sdist:
        assert any(name.endswith("/examples/ddp.py") for name in sdist.getnames())
    return next(source.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def git_url(source):
    need_programs("git")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "test"]):
        call("git", "-C", source, *step)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", ["git_url", "wheel"])
def test_installed_in_a_new_venv_it_watches_and_trains(request, tmp_path, requirement):
    call(sys.executable, "-m", "venv", tmp_path)
    call(tmp_path / "bin/pip", "install", request.getfixturevalue(requirement))
    installed = next(tmp_path.glob("lib/*/site-packages"))
    assert (installed / "rankbind/py.typed").exists()
    check_watched_crash([tmp_path / "bin/rankbind"], tmp_path)
    need_modules("torch")
    (installed / "torch.pth").write_text(sysconfig.get_path("purelib"))  # borrowed, not downloaded
    where = "import rankbind; print(rankbind.__file__)"
    assert call(tmp_path / "bin/python", "-c", where, cwd=tmp_path).startswith(str(installed))
    command = ["run", "--per-node", 2, "--device", "cpu", EXAMPLES / "ddp.py", "--epochs", 1]
    result = local.run(tmp_path / "bin/rankbind", *command, cwd=tmp_path)
    assert "2 ranks, " in succeeded(result).stdout


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_pth_file_keeps_the_hook_behind_a_wrapper_and_goes_with_the_package(
    wheel, tmp_path, installer
):
    venv, uv = tmp_path / "venv", LAB / "uv/bin/uv"
    python = venv / "bin/python"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    if installer == "uv":
        need(uv.exists(), "uv is not installed (see tests/lab/install)")
        install = [uv, "pip", "install", "--offline", "--no-cache", "--python", python]
        uninstall = [uv, "pip", "uninstall", "--python", python]
    else:
        pip = [sys.executable, "-m", "pip", "--python", python]
        install, uninstall = [*pip, "install"], [*pip, "uninstall", "--yes"]
    call(*install, "--no-deps", wheel)
    assert [path.parent.name for path in venv.rglob("rankbind.pth")] == ["site-packages"]
    check_watched_crash([venv / "bin/rankbind"], tmp_path, ["env", "PYTHONPATH=/absent", python])
    call(*uninstall, "rankbind")
    assert not list(venv.rglob("rankbind*"))


@pytest.mark.parametrize("option", ["--target", "--prefix", "--user"])
def test_installed_into_a_folder_it_stays_there_and_works(wheel, tmp_path, option):
    place, python = tmp_path / "place", tmp_path / "venv/bin/python"
    call(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", tmp_path / "venv")
    before = set(tmp_path.rglob("*"))
    user_base = ["env", f"PYTHONUSERBASE={place}"]
    pip = [*user_base, sys.executable, "-m", "pip", "--python", python, "install", "--no-deps"]
    call(*pip, "--ignore-installed", option, *[place] * (option != "--user"), wheel)
    assert all(path.is_relative_to(place) for path in set(tmp_path.rglob("*")) - before)
    (pth,) = place.rglob("rankbind.pth")
    found_by = user_base if option == "--user" else ["env", f"PYTHONPATH={pth.parent}"]
    check_watched_crash([*found_by, place / "bin/rankbind"], tmp_path)

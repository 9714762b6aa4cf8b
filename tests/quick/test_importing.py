"""What the way to exec imports, and the short cut by which it finds our own modules."""

import py_compile
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import rankbind
from rankbind.importing import source_and_bytecode
from support import local
from support.local import succeeded

TORCHRUN = {"RANK": 1, "WORLD_SIZE": 2, "LOCAL_RANK": 1, "TORCHELASTIC_RUN_ID": "none"}
HEAVY = {
    "typing",
    "dataclasses",
    "argparse",
    "json",
    "re",
    "subprocess",
    "ctypes",
    "enum",
    "socket",
}
RUN = "from rankbind.cli.main import main; main(['run', 'true'])"


def importing(code, env):
    source = str(Path(rankbind.__file__).parents[1])
    code = f"import os, sys; sys.path.insert(0, {source!r}); {code}"
    return local.start(sys.executable, "-S", "-X", "importtime", "-c", code, env=env)


def imported(process):
    lines = succeeded(local.finish(process)).stderr.splitlines()
    return {line.split("|")[2].strip().split(".")[0] for line in lines if "|" in line}


@pytest.mark.parametrize("ranks", ["alone", "under an agent", "that meet"])
def test_run_imports_only_the_light_parts_of_the_standard_library(ranks):
    port = local.free_port()
    launches = {"alone": [{}], "under an agent": [TORCHRUN]}
    launches["that meet"] = [local.hand_set(rank, 2, port) for rank in (0, 1)]
    bare = imported(importing("pass", {}))
    for process in [importing(RUN, env) for env in launches[ranks]]:
        ours = imported(process) - bare
        assert ours - set(sys.stdlib_module_names) == {"rankbind"}
        assert ours.isdisjoint(HEAVY)


@pytest.mark.parametrize("flags", [[], ["--per-node=1"], ["--watch"]])
def test_a_healthy_short_job_loads_neither_the_judge_nor_the_secret_filter(flags):
    code = RUN.replace("'true'", f"*{flags}, 'true'")
    imports = succeeded(local.finish(importing(code, {}))).stderr
    assert "rankbind.startup.run" in imports
    assert "rankbind.watch.judge" not in imports
    assert "rankbind.base.secrets" not in imports


def test_python_m_takes_none_of_its_own_modules_from_the_working_directory(tmp_path):
    (tmp_path / "textwrap.py").write_text("raise SystemExit(9)")
    result = succeeded(local.run(sys.executable, "-m", "rankbind", "--help", cwd=tmp_path))
    assert result.stdout.startswith("usage: rankbind")


def test_the_short_cut_loads_sub_packages_and_leaves_the_absent_to_python(tmp_path):
    package = shutil.copytree(Path(rankbind.__file__).parent, tmp_path / "rankbind")
    (package / "machine/maker").mkdir()
    (package / "machine/maker/__init__.py").write_text("from .chips import NAME")
    (package / "machine/maker/chips.py").write_text("NAME = 'found'")
    code = """
from rankbind.importing import take_short_cuts
take_short_cuts()
from rankbind.machine import maker
print(maker.NAME, type(maker.__loader__).__name__)
import rankbind.machine.absent"""
    result = local.run(sys.executable, "-c", code, cwd=tmp_path)
    assert result.stdout == "found _Loader\n"
    assert "ModuleNotFoundError: No module named 'rankbind.machine.absent'" in result.stderr


@pytest.mark.parametrize("cached", ["current", "stale", "none"])
def test_a_copied_module_has_the_bytecode_of_its_present_source(tmp_path, cached):
    source = tmp_path / "probe.py"
    source.write_text("ANSWER = 'the old one'" if cached == "stale" else "ANSWER = 42")
    if cached != "none":
        py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    if cached == "stale":
        source.write_text("ANSWER = 42")
    text, bytecode = source_and_bytecode(str(tmp_path), "probe")
    (tmp_path / "copy.pyc").write_bytes(bytecode)
    assert text == b"ANSWER = 42"
    assert runpy.run_path(str(tmp_path / "copy.pyc"))["ANSWER"] == 42

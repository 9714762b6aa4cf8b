"""`make test-gpu` needs nothing but a torch. Here it has no GPU, so it must fail, or be told."""

import sys

from support import local, torches
from support.needs import PROJECT, need_modules, need_programs


def make(python, selected, **variables):
    need_programs("make")
    settings = [f"PYTHON={python}", f"TESTS=-k {selected}"]
    hidden = {"CUDA_VISIBLE_DEVICES": "", **variables}
    return local.run("make", "-C", PROJECT, "test-gpu", *settings, env=hidden)


def test_a_bare_torch_gets_as_far_as_asking_for_a_gpu():
    result = make(torches.python("2.10"), "stall")
    assert "torch 2.10" in result.stdout
    assert result.returncode and "can use no GPU" in result.stderr


def test_its_environment_can_run_a_watched_job():
    need_modules("torch")
    assert "Ran 1 test" in local.succeeded(make(sys.executable, "killed", REQUIRE_GPU="")).stderr

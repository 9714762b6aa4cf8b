"""`make test-gpu` needs nothing but a torch, and falls back on the emulator unless told not to."""

from support import local, simgpu, torches
from support.needs import PROJECT, need_programs


def make(python, selected, **variables):
    need_programs("make")
    settings = [f"PYTHON={python}", f"TESTS=-k {selected}"]
    env = {"CUDA_VISIBLE_DEVICES": "", "LAB_PREFIX": torches.LAB, **variables}
    return local.run("make", "-C", PROJECT, "test-gpu", *settings, env=env)


def test_a_real_gpu_can_be_required():
    result = make(torches.python("2.10"), "stall", REQUIRE_GPU=1)
    assert result.returncode and "can use no GPU" in result.stderr


def test_a_python_without_pytest_runs_a_watched_job_on_the_emulator():
    result = local.succeeded(make(simgpu.python(), "killed"))
    assert "torch 2.11" in result.stdout and "2 emulated GPUs" in result.stdout
    assert "Ran 1 test" in result.stderr and "skipped" not in result.stderr

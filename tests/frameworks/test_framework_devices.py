"""The GPU that each framework takes, with a stand-in for torch.cuda. No GPU is used or proved."""

import json
import os

import pytest

from support import live, machines
from support.local import program, run, succeeded
from support.machines import Gpu, regular
from support.needs import need, need_modules

pytestmark = pytest.mark.xdist_group("framework devices")  # one program serves all

BY_LOCAL_RANK = ["accelerate ddp", "deepspeed"]
BY_PLAN = ["rankbind.torch", "jax", "accelerate", "hugging face"]
BY_PLAN += ["trainer, our strategy", "fabric, our strategy"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """GPUs 0 and 3 are beside CPU 0, and 1 and 2 beside CPU 1."""
    need_modules("lightning", "accelerate", "transformers", "deepspeed")
    need({0, 1} <= getattr(os, "sched_getaffinity", lambda _: set())(0), "needs CPUs 0 and 1")
    folder = tmp_path_factory.mktemp("devices")
    spec = regular(2, 1, 1, threads=1, gpus=[Gpu("nvidia", numa) for numa in (0, 1, 1, 0)])
    prefix = live.with_devices(machines.write(folder / "root", spec), cpus=True)
    succeeded(run(*prefix, *program("framework_devices", folder / "results.json")))
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize(
    ("launch", "gpu"), [("plain", 1), ("masked", 2), ("virtual", 1), ("two each, virtual", 2)]
)
def test_every_framework_takes_the_planned_gpu(results, launch, gpu):
    found = results["unchanged"][launch]
    assert found == dict.fromkeys([*BY_PLAN, *BY_LOCAL_RANK, "trainer", "fabric"], gpu)


@pytest.mark.parametrize(
    ("launch", "gpu", "wrong"), [("two each", 2, 1), ("isolated", 1, "absent")]
)
def test_where_unchanged_ends(results, launch, gpu, wrong):
    """As docs/frameworks.md has it."""
    found = results["unchanged"][launch]
    assert {name: found[name] for name in BY_PLAN} == dict.fromkeys(BY_PLAN, gpu)
    assert {name: found[name] for name in BY_LOCAL_RANK} == dict.fromkeys(BY_LOCAL_RANK, wrong)
    assert all("--virtual-local-rank" in found[name] for name in ("trainer", "fabric"))


def test_a_scripts_own_gpus_win_and_the_rank_moves_to_them(results):
    assert list(results["listed"].values()) == [[3, 3, 3, [0]]] * 5


def test_an_unbound_rank_follows_the_script_and_stays_unbound(results):
    device, placed, exported, cpus = results["unbound"]
    assert (device, placed, exported) == (3, 3, 3)
    assert {0, 1} <= set(cpus)


def test_a_rank_that_cannot_move_says_how_to_choose_gpus(results):
    assert "CUDA_VISIBLE_DEVICES=2,3" in results["located by hand"][0]
    assert "devices=[2, 3], but rank 1 sees 1 GPU" in results["virtual"][0]


def test_ranks_that_lightning_starts_are_bound_for_the_scripts_gpus(results):
    assert results["started by lightning"] == [[0, 0, 0, [0]], [2, 2, 2, [1]]]


def test_torch_is_asked_about_an_accelerator_that_we_do_not_know(results):
    assert results["unknown accelerator"] == ["npu", 1]

"""With no launcher, a script that sees several accelerators gets no rank, so it can use all."""

import sys

import pytest

from rankbind.base.options import Options
from support import live, local
from support.local import RANKBIND, rankbind, succeeded
from support.machines import Gpu, regular
from support.steps import decided

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="planning needs Linux")
TWO_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1"}


@pytest.mark.parametrize(
    ("vendor", "gpus", "environ", "options", "has_rank"),
    [
        ("nvidia", 4, {}, {}, False),
        ("amd", 2, {}, {}, False),
        ("nvidia", 4, {"CUDA_VISIBLE_DEVICES": "1,2"}, {}, False),
        ("nvidia", 4, {"CUDA_VISIBLE_DEVICES": "1"}, {}, True),
        ("nvidia", 4, {"CUDA_VISIBLE_DEVICES": ""}, {}, True),
        ("nvidia", 1, {}, {}, True),
        ("nvidia", 4, {}, {"per_node": 1}, True),
        ("nvidia", 4, {}, {"standalone": True}, True),
        ("nvidia", 4, {}, {"device": "cpu"}, True),
    ],
)
def test_who_gets_a_rank(tree, vendor, gpus, environ, options, has_rank):
    root = tree(regular(1, 1, 4, gpus=[Gpu(vendor, 0) for _ in range(gpus)]))
    variables = decided(root, environ, Options(**options))[1].specs[0].variables
    if has_rank:
        assert (variables["RANK"], variables["WORLD_SIZE"]) == ("0", "1")
    else:
        assert set(variables) == {"PYTHONUNBUFFERED", "RANKBIND_ATTEMPT", "RANKBIND_RUN_ID"}


@pytest.mark.parametrize("flags", [[], ["--watch"], ["--max-restarts=1"], ["--agent"]])
def test_a_script_that_spawns_unless_it_has_a_rank_still_spawns(tree, flags):
    root = tree(regular(1, 1, 4, gpus=[Gpu("nvidia", 0), Gpu("nvidia", 0)]))
    code = "import os; print({'RANK', 'WORLD_SIZE', 'LOCAL_RANK'} & set(os.environ))"
    command = [RANKBIND, "run", *flags, sys.executable, "-c", code]
    assert succeeded(local.run(*live.with_devices(root), *command)).stdout == "set()\n"


def test_a_script_that_calls_init_still_gets_its_variables():
    code = """import os, rankbind
assert "RANK" not in os.environ
assert rankbind.init() == rankbind.init()
print(os.environ["RANK"], os.environ["WORLD_SIZE"], os.environ["MASTER_ADDR"])"""
    result = succeeded(rankbind("run", sys.executable, "-c", code, env=TWO_GPUS))
    assert result.stdout == "0 1 127.0.0.1\n"
    (line,) = result.stderr.splitlines()
    assert "RANK is not set" in line
    assert "--per-node gpu" in line

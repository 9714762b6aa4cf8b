"""The recipes for --requeue save at the time limit, and go on from there."""

import re
import sys

import pytest

from support import local
from support.needs import need_modules
from support.requeued import Job


@pytest.mark.parametrize(
    ("recipe", "module"),
    [("loop", "torch"), ("lightning_callback", "lightning"), ("hf_trainer", "transformers")],
)
def test_a_recipe(recipe, module, cluster, tmp_path):
    need_modules(module)
    script = [sys.executable, local.EXAMPLES / f"requeue_{recipe}.py", tmp_path, 10**7]
    command = ["srun", "rankbind", "run", "--requeue", 2, "--save-before", 38, *script]
    job = Job(cluster, tmp_path, command, "-N2", "--ntasks-per-node=1", "-t3")

    def first_steps(count):
        steps = list(map(int, re.findall(r"training from step (\d+)", job.output)))
        return len(steps) == count and sorted(steps)

    local.wait_until(lambda: first_steps(2), "the first run")
    job.end_in(40)
    job.wait_for("PENDING", "FAILED", "TIMEOUT")
    assert (job.record["end"], job.field("Restarts")) == ("requeued", "1"), job.output
    job.run_again()
    steps = local.wait_until(lambda: first_steps(4), "the second run")
    job.cancel()
    assert steps[:2] == [0, 0] and steps[2] == steps[3] > 0

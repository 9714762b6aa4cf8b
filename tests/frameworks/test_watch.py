"""--watch and --max-restarts with the real frameworks, on scripts that know nothing of them."""

import sys

import pytest

from support import faults, local
from support.cases import NO_DEEPSPEED_BUILD
from support.cluster import NODES, launcher_on
from support.faults import check_verdict, findings
from support.local import EXAMPLES, RANKBIND, program, succeeded
from support.needs import need_modules

A, B, C = NODES
OFFLINE = {"HF_HUB_OFFLINE": 1, "JAX_PLATFORMS": "cpu"}
FAILS = 'if __import__("os").environ["RANK"] == "1": raise ValueError("corrupt sample")'


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.json"


@pytest.mark.parametrize("fault", ["worker-raises", "worker-sleeps", "chain", "mismatch", "leave"])
def test_gloo(cluster, report, fault):
    need_modules("torch")
    command = [RANKBIND, "run", "--report", report, "--hang-timeout", 6, *faults.command(fault, 2)]
    result = cluster.run("login", *launcher_on("srun", NODES), *command)
    check_verdict(result, report, fault, 2, C)


@pytest.mark.parametrize(
    ("name", "module", "before"),
    [
        ("lightning_trainer", "lightning", "x, y = batch"),
        ("accelerate_loop", "accelerate", "optimizer.zero_grad()"),
        ("hf_trainer", "transformers", 'return {"loss"'),
        ("deepspeed_loop", "deepspeed", "engine.step()"),
        ("jax_loop", "jax", "weight -= "),
    ],
)
def test_a_crash_in_a_framework(cluster, report, tmp_path, name, module, before):
    need_modules(module)
    lines = (EXAMPLES / f"{name}.py").read_text().replace(*NO_DEEPSPEED_BUILD).splitlines()
    (index,) = [n for n, line in enumerate(lines) if before in line]
    lines.insert(index, lines[index].partition(before)[0] + FAILS)
    script = tmp_path / "train.py"
    script.write_text("\n".join(lines))
    variables = ["env", *(f"{name}={value}" for name, value in OFFLINE.items())]
    command = [*variables, RANKBIND, "run", "--report", report, sys.executable, script]
    result = cluster.run("login", *launcher_on("srun", [A, B]), *command)
    assert result.returncode == 1, result.stderr
    (found,) = findings(report)
    assert (found["ranks"], found["file"], found["line"]) == ([1], str(script), index + 1)


def test_random_kills_change_no_weight(cluster, report, tmp_path):
    need_modules("torch")

    def train(kills):
        folder = tmp_path / str(kills)
        folder.mkdir()
        flags = ["--max-restarts", kills, "--report", report]
        command = [RANKBIND, "run", *flags, *program("resumable", folder, kills)]
        job = cluster.start("login", *launcher_on("srun", NODES), *command)
        return succeeded(local.finish(job, 3 * local.TIMEOUT)).stdout.splitlines()

    undisturbed = train(0)
    assert train(2) == undisturbed == [undisturbed[0]] * 3
    victims = [[int((tmp_path / f"2/victim{n}").read_text())] for n in range(2)]
    assert [found["ranks"] for found in findings(report)] == victims


PIPELINE = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, token = dist.get_rank(), torch.ones(1)
dist.barrier()
for _ in range(100):
    time.sleep(0.05 * (1 - rank))
    (dist.recv if rank else dist.send)(token, 1 - rank)
time.sleep(600 * (1 - rank))
dist.recv(token, 0)
"""


def test_sends_count_as_progress_and_a_receive_as_waiting(report):
    need_modules("torch")
    flags = ["--per-node", 2, "--hang-timeout", 3, "--report", report]
    assert local.rankbind("run", *flags, sys.executable, "-c", PIPELINE).returncode == 124
    assert [(found["ranks"], found["line"]) for found in findings(report)] == [([0], 9)]

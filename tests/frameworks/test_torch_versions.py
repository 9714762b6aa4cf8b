"""--watch on other releases of torch, with nothing set by the user."""

from itertools import product

import pytest

from support import cases, local, torches
from support.faults import findings
from support.needs import combinations
from support.watched import write_script

SCRIPT = """
    import os, sys, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    for step in range(10):
        if (step, dist.get_rank()) == (5, 1):
            assert sys.argv[1] != "crash"
            time.sleep(3600 * (sys.argv[1] == "stall"))
            dist.barrier()
        model(torch.ones(2, 4)).sum().backward()
"""
VERDICTS = {
    "crash": ("rank-failed", 6),
    "stall": ("rank-stuck", 7),
    "mismatch": ("collective-mismatch", 8),
}


def verdicts(python, tmp_path, *command):
    report = tmp_path / "report.json"
    flags = ["--per-node", 2, "--device", "cpu", "--hang-timeout", 4, "--report", report]
    local.rankbind("run", *flags, python, *command, env=cases.OFFLINE)
    return [(found["code"], found["ranks"], found["line"]) for found in findings(report)]


# A mismatch needs all that differs between releases: the log of calls, and the flight recorder.
USUAL = [(version, "mismatch") for version in torches.VERSIONS if version != torches.PINNED]
USUAL += [(torches.VERSIONS[0], "crash"), (torches.VERSIONS[0], "stall")]


@pytest.mark.parametrize(
    ("version", "fault"), combinations(product(torches.VERSIONS, VERDICTS), USUAL)
)
def test_rank_and_line(version, fault, tmp_path):
    python = torches.python(version)
    code, line = VERDICTS[fault]
    assert verdicts(python, tmp_path, write_script(tmp_path, SCRIPT), fault) == [(code, [1], line)]


def test_nccls_new_name(tmp_path):
    (case,) = cases.select(cases.HANGS, ["backend_named_nccl2"])
    assert verdicts(torches.python("2.16"), tmp_path, case.script) == [
        ("rank-stuck", [1], *case.lines)
    ]


@pytest.mark.parametrize(("size", "kept"), [(None, 20), ("5", 5), ("0", 0)])
def test_the_recorder_is_turned_on_unless_the_script_has_set_it(size, kept, tmp_path):
    source = f"""
        import json, os, time, torch, torch.distributed as dist
        time.sleep(1)
        if {size!r}:
            os.environ["TORCH_FR_BUFFER_SIZE"] = {size!r}
        dist.init_process_group("gloo")
        for _ in range(20):
            dist.all_reduce(torch.ones(1))
        print(len(json.loads(torch._C._distributed_c10d._dump_fr_trace_json()).get("entries", [])))
        dist.destroy_process_group()
    """
    command = [torches.python("2.10"), write_script(tmp_path, source)]
    result = local.rankbind("run", "--watch", *command, env=cases.OFFLINE)
    assert local.succeeded(result).stdout.split()[-1] == str(kept)

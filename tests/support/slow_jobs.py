"""The scripts of `tests/cases_slow/`: what `--watch` should say of each, running one, its grade.

The expectations are model-labelled. Those in `gpu/` run on emulated GPUs, the others on gloo.
"""

import json
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import cases, local, simgpu

FOLDER = local.PROJECT / "tests/cases_slow"
RIGHT, PARTLY, INNOCENT, SILENT = GRADES = ("right", "partly", "innocent", "silent")
HOST = ("host-bound", "long-pauses")


@dataclass(frozen=True)
class SlowJob:
    name: str  # its path without .py, and any arguments
    codes: tuple[str, ...]  # any one of them
    words: str = ""  # a pattern that the finding's text must hold
    ranks: tuple[int, ...] = (0, 1)  # that may be blamed
    needs_line: bool = True

    @property
    def script(self):
        return FOLDER / f"{self.name.split()[0]}.py"

    @property
    def lines(self):
        source = self.script.read_text().splitlines()
        return [number for number, line in enumerate(source, 1) if "# CULPRIT" in line]


LOADER = ("loader-bound",)
# The rules were developed on these.
KNOWN = (
    SlowJob("acc_no_sync", ("transfer-bound",), "no_sync", ranks=()),
    SlowJob("anomaly_mode", ("debug-setting",), "anomaly"),
    SlowJob("hf_pads_masks", LOADER, "collat"),
    SlowJob("hf_pads_masks --workers 1", LOADER, "collat"),
    SlowJob("meter_leak", ("rank-failed",), "memory had grown", ranks=(1,), needs_line=False),
    SlowJob("nfs_share", LOADER, "own disk", ranks=()),
    SlowJob("own_generator", (*HOST, *LOADER)),
    SlowJob("pl_csv_grows", ("slowing",), ranks=(0,)),
    SlowJob("recompiles", HOST, "compil"),
    SlowJob("worker_threads", LOADER, "one thread"),
    SlowJob("workers_restart", LOADER, "persistent_workers"),
    SlowJob("gpu/device_leak", ("memory-growth",), "GPU memory", needs_line=False),
)
# Rebuilt from further reports, with these answers written down before any was run.
FURTHER = (
    SlowJob("gpu/blocking_checkpoint", HOST),
    SlowJob("gpu/collects_each_step", HOST),
    SlowJob("gpu/ema_on_host", ("slow-rank", *HOST), ranks=(0,)),
    SlowJob("gpu/launch_blocking", ("debug-setting",), "CUDA_LAUNCH_BLOCKING"),
    SlowJob("gpu/logger_blocks", ("slow-rank", *HOST), ranks=(0,)),
    SlowJob("gpu/matcher_on_host", HOST),
    SlowJob("gpu/mean_of_history", ("slowing",)),
    SlowJob("gpu/norm_by_item", HOST),
    SlowJob("gpu/one_shard", LOADER, "shards"),
    SlowJob("gpu/validation_loader", LOADER, "no workers"),
)


@dataclass(frozen=True)
class Run:
    status: int
    output: str
    findings: list

    @property
    def step(self):
        """Milliseconds, by the script's own stopwatch; None if it did not get to the end."""
        found = re.search(r"RESULT ([\d.]+) ms", self.output)
        return float(found[1]) if found else None


def run(name, *arguments, flags=()):
    """Two ranks under --watch."""
    path, *own = name.split()
    is_emulated = path.startswith("gpu/")
    prefix, python = (simgpu.prefix(), simgpu.python()) if is_emulated else ([], sys.executable)
    flags = [*flags] if is_emulated else ["--device", "cpu", *flags]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [local.RANKBIND, "run", "--nproc-per-node", 2, "--report", report, *flags]
        command += [python, FOLDER / f"{path}.py", *own, *arguments]
        result = local.run(*prefix, *command, env=cases.OFFLINE, cwd=folder)
        assert report.exists(), result.stderr
        findings = json.loads(report.read_text())["findings"]
    return Run(result.returncode, result.stdout + result.stderr, findings)


def grade(job, findings):
    """One of GRADES, and what is amiss."""
    if not findings:
        return SILENT, "no finding"
    for found in findings:
        if blamed := sorted(set(found["ranks"]) - set(job.ranks)):
            return INNOCENT, f"{found['code']} blames {blamed}"
        if job.needs_line and found["line"] and not cases.shows(found, job.script, job.lines):
            return INNOCENT, f"{found['code']} names {Path(found['file']).name}:{found['line']}"
    flaws = min((_flaws(job, found) for found in findings), key=len)
    return (PARTLY, "; ".join(flaws)) if flaws else (RIGHT, "")


def _flaws(job, found):
    text = re.sub(r"\S+\.py(:\d+)?", "", cases.text_of(found))  # a file's name is no answer
    checks = {
        f"the code is {found['code']}": found["code"] in job.codes,
        "no line": not job.needs_line or cases.shows(found, job.script, job.lines),
        f"no '{job.words}'": re.search(job.words, text, re.I),
    }
    return [flaw for flaw, is_met in checks.items() if not is_met]

"""Jobs on the emulated GPUs of tests/lab/simgpu, under torch's own CUDA wheels."""

import functools
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import local, torches
from .needs import need_programs

FOLDER = local.PROJECT / "tests/lab/simgpu"
CASES = local.PROJECT / "tests/cases_gpu"
VERSIONS = ("2.11", "2.16")  # the labs' torches that are CUDA wheels


def python(version=VERSIONS[0]):
    return torches.python(version)


@functools.cache
def _library_folder():
    need_programs("g++")
    python()  # its packages have CUDA's headers
    return local.succeeded(
        local.run(FOLDER / "build", env={"LAB_PREFIX": torches.LAB})
    ).stdout.strip()


def variables(**more):
    """The environment in which a process sees emulated GPUs. Waiting hosts do not spin."""
    folder = _library_folder()
    return {
        "LD_PRELOAD": f"{folder}/libsimgpu.so",
        "LD_LIBRARY_PATH": folder,
        "TRITON_LIBCUDA_PATH": folder,
        "SIMGPU_SPIN": 0,
        **more,
    }


@dataclass(frozen=True)
class Job:
    status: int
    stdout: str
    stderr: str
    report: dict

    @property
    def findings(self):
        """All but `cpu-starved`, which is true of any job on a crowded machine."""
        return [found for found in self.report["findings"] if found["code"] != "cpu-starved"]


def watch(script, *arguments, flags=(), ranks=2, version=VERSIONS[0], **knobs):
    """Runs a script under --watch, with one GPU a rank. A bare name is one in tests/cases_gpu."""
    env = variables(**{"SIMGPU_DEVICES": ranks, **knobs})
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = ["--watch", "--nproc-per-node", ranks, "--report", report, *flags]
        command = [python(version), CASES / script, *arguments]
        result = local.rankbind("run", *options, *command, env=env, cwd=folder)
        assert report.exists(), result.stderr
        return Job(result.returncode, result.stdout, result.stderr, json.loads(report.read_text()))

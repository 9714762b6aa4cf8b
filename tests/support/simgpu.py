"""Jobs on the emulated GPUs of tests/lab/simgpu, under torch's own CUDA wheels."""

import functools
import json
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import live, local, torches
from .needs import need, need_programs

FOLDER = local.PROJECT / "tests/lab/simgpu"
CASES = local.PROJECT / "tests/cases_gpu"
VERSIONS = ("2.11", "2.16")  # the labs' torches that are CUDA wheels


def python(version=VERSIONS[0]):
    return torches.python(version)


@functools.cache
def _library_folder():
    need_programs("g++")
    python()  # its packages have CUDA's headers
    built = local.run(FOLDER / "build", env={"LAB_PREFIX": torches.LAB})
    return local.succeeded(built).stdout.strip()


def variables(**knobs):
    """The environment in which CUDA, NCCL and NVML are emulated. Waiting hosts do not spin."""
    folder = _library_folder()
    return {
        "LD_PRELOAD": f"{folder}/libsimgpu.so",
        "LD_LIBRARY_PATH": folder,
        "TRITON_LIBCUDA_PATH": folder,
        "SIMGPU_SPIN": 0,
        **knobs,
    }


def prefix(**knobs):
    """Goes in front of a command, on any host. It also shows the GPUs to rankbind's discovery."""
    live.need_mount_namespace()
    _library_folder()
    settings = [f"{name}={value}" for name, value in {"SIMGPU_SPIN": 0, **knobs}.items()]
    return ["env", *settings, str(FOLDER / "simgpu")]


def torch_path(version=VERSIONS[0]):
    """A PYTHONPATH under which the tests' own Python, which has the frameworks, gets this torch."""
    own = sysconfig.get_python_version()
    folder = Path(python(version)).parents[1] / f"lib/python{own}/site-packages"
    need(folder.exists(), f"the labs' torch {version} is not for Python {own}")
    return str(folder)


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
    emulator = prefix(**{"SIMGPU_DEVICES": ranks, **knobs})
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = ["--watch", "--nproc-per-node", ranks, "--report", report, *flags]
        command = [python(version), CASES / script, *arguments]
        result = local.run(*emulator, local.RANKBIND, "run", *options, *command, cwd=folder)
        assert report.exists(), result.stderr
        return Job(result.returncode, result.stdout, result.stderr, json.loads(report.read_text()))

"""test_gpu.py [unittest's options]: run tests/gpu, and install nothing.

They run on real GPUs if this Python's torch can use any, and otherwise on the emulator.

The tests start `rankbind` in a clean environment. So a scratch virtual environment gives them that
command, and sees both this checkout and the packages of this Python, which stays as it is.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
COMMAND = "from rankbind.__main__ import command\nraise SystemExit(command())\n"
ABOUT = """
import subprocess, sys, unittest
import rankbind
from support import gpu_host, local
try:
    host = gpu_host.host()
except (AssertionError, unittest.SkipTest) as reason:
    sys.exit(f"There is no GPU to test on: {reason}. Name another Python with PYTHON=...")
kind = "emulated" if host.is_emulated else "real"
print(f"rankbind {rankbind.__version__} on {host.gpus} {kind} GPUs", flush=True)
about = '''import platform, torch
print(f"Python {platform.python_version()}, torch {torch.__version__}")
print(f"NCCL {torch.cuda.nccl.version()}, {torch.cuda.get_device_name()}")'''
subprocess.call([*host.prefix, host.python, "-c", about], env=local.environment(host.variables))
"""


def make_environment(folder: Path) -> Path:
    venv.create(folder, symlinks=True)
    python, command = folder / "bin/python", folder / "bin/rankbind"
    packages = f"lib/python{sysconfig.get_python_version()}/site-packages"
    own = [entry for entry in sys.path[1:] if os.path.isdir(entry)]
    lines = [str(PROJECT / "src"), str(PROJECT / "tests")]
    lines += [f"import site; site.addsitedir({entry!r})" for entry in own]
    (folder / packages / "checkout.pth").write_text("\n".join(lines) + "\n")
    command.write_text(f"#!{python}\n{COMMAND}")
    command.chmod(0o755)
    return python


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        python = make_environment(Path(scratch))
        if subprocess.call([python, "-c", ABOUT]):
            return 1
        tests = [python, "-m", "unittest", "discover", "-v", "-s", PROJECT / "tests/gpu"]
        return subprocess.call([*tests, *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())

"""test_gpu.py [unittest's options]: run tests/gpu with this Python's torch, and install nothing.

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
import platform, torch, rankbind
print(f"rankbind {rankbind.__version__}, Python {platform.python_version()}")
print(f"torch {torch.__version__}, {torch.cuda.device_count()} GPUs")
for index in range(torch.cuda.device_count()):
    print("GPU", index, torch.cuda.get_device_name(index), "- NCCL", torch.cuda.nccl.version())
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
            sys.exit("This Python cannot import torch. Name another: make test-gpu PYTHON=...")
        tests = [python, "-m", "unittest", "discover", "-v", "-s", PROJECT / "tests/gpu"]
        return subprocess.call([*tests, *sys.argv[1:]], env={"REQUIRE_GPU": "1", **os.environ})


if __name__ == "__main__":
    sys.exit(main())

"""build_pyz.py FILE [PYTHON]: rankbind as one file that any Python 3.10 or later can run.

It needs no other package, and holds PyYAML if this Python has it. Executed by itself it starts
PYTHON, or else the `python3` on PATH, in isolated mode, so that the user's PYTHONHOME and
PYTHONPATH reach only the user's program.
"""

import compileall
import importlib.metadata
import py_compile
import shutil
import sys
import tempfile
import zipapp
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "src" / "rankbind"
# In words that any Python can parse. zipapp's own would drop the exit status.
MAIN = """import sys

if sys.version_info < (3, 10):
    sys.stderr.write(
        "rankbind: error: it needs Python 3.10 or later, but %s is %d.%d. Fix: start it with a "
        "newer one, as in `python3.11 %s run ...`; your program can keep its own.\\n"
        % (sys.executable, sys.version_info[0], sys.version_info[1], sys.argv[0])
    )
    sys.exit(125)

from rankbind.__main__ import command

sys.exit(command())
"""


def _add_yaml(folder: Path) -> None:
    """Its pure Python, with its licence."""
    installed = importlib.metadata.distributions(name="PyYAML")
    for file in next((package.files for package in installed), None) or ():
        if (file.parts[0] == "yaml" and file.suffix == ".py") or file.name == "LICENSE":
            (folder / "yaml").mkdir(exist_ok=True)
            shutil.copy(file.locate(), folder / "yaml" / file.name)


def build(target: Path, python: str = "/usr/bin/env -S python3") -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(PACKAGE, f"{folder}/rankbind", ignore=shutil.ignore_patterns("__pycache__"))
        _add_yaml(Path(folder))
        # A zip has no cache. This Python finds its bytecode; others fall back to the source.
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        compileall.compile_dir(folder, ddir="", quiet=1, legacy=True, invalidation_mode=unchecked)
        Path(folder, "__main__.py").write_text(MAIN)
        target.parent.mkdir(parents=True, exist_ok=True)
        zipapp.create_archive(folder, target, interpreter=f"{python} -I")
    target.chmod(0o755)  # a container may run it as another user


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    build(Path(sys.argv[1]), *sys.argv[2:])

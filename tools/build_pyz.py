"""build_pyz.py FILE: rankbind as one file that any Python 3.10 or later can run.

It holds no dependency: `run`, `env` and `snapshot` need only the standard library.
"""

import compileall
import py_compile
import shutil
import sys
import tempfile
import zipapp
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "src" / "rankbind"
MAIN = "import sys\n\nfrom rankbind.cli.main import main\n\nsys.exit(main())\n"


def build(target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(PACKAGE, f"{folder}/rankbind", ignore=shutil.ignore_patterns("__pycache__"))
        Path(folder, "__main__.py").write_text(MAIN)  # zipapp's own would drop the exit status
        # A zip has no cache. This Python finds its bytecode; others fall back to the source.
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        compileall.compile_dir(folder, ddir="", quiet=1, legacy=True, invalidation_mode=unchecked)
        target.parent.mkdir(parents=True, exist_ok=True)
        zipapp.create_archive(folder, target, interpreter="/usr/bin/env python3")
    target.chmod(0o755)  # a container may run it as another user


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build(Path(sys.argv[1]))

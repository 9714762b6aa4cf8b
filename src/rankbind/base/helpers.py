"""Our own helper programs."""

from __future__ import annotations

import os
import sys

# The folder, or the zip, that holds this package.
HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def helper_command(module: str, *arguments: str) -> list[str]:
    """Run `main` of one of our modules in a new interpreter, from a folder or a zip alike."""
    code = f"import sys; sys.path.append(sys.argv.pop(1)); from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-c", code, HOME, *arguments]

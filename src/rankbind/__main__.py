"""The `rankbind` command, and `python -m rankbind`."""

import sys

from .base.importing import take_short_cuts


def command() -> int:
    take_short_cuts()
    from .cli.main import main

    return main()


if __name__ == "__main__":
    sys.exit(command())

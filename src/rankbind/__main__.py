"""The `rankbind` command, and `python -m rankbind`."""

import gc
import os
import sys

from .importing import put_users_path_last, take_short_cuts


def command() -> int:
    gc.set_threshold(100_000)  # a start makes no cyclic garbage, and collecting takes time
    put_users_path_last()
    take_short_cuts()
    from .cli.main import main

    status = main()
    if sys.argv[1:2] == ["run"]:
        os._exit(status)  # all is cleaned up, and Python's own exit is slow after forks
    return status


if __name__ == "__main__":
    sys.exit(command())

"""Every flag in the newest torchrun's own parser is taken, or refused by name."""

import json

from rankbind.base.errors import UsageError
from rankbind.cli import commands
from rankbind.frameworks.agents.torchrun import SWITCHES
from support import local, torches

LIST_FLAGS = """import json
from torch.distributed.run import get_args_parser
actions = [action for action in get_args_parser()._actions if action.dest != "help"]
print(json.dumps({flag: action.nargs != 0 for action in actions for flag in action.option_strings}))
"""


def is_unknown(flag, takes_value):
    try:
        commands.parse("run", [flag, *["1"] * takes_value, "train.py"])
    except UsageError as error:
        return "unknown option" in error.message
    return False


def test_none_of_its_flags_is_unknown():
    newest = max(torches.VERSIONS, key=lambda version: [*map(int, version.split("."))])
    flags = json.loads(local.succeeded(local.run(torches.python(newest), "-c", LIST_FLAGS)).stdout)
    assert flags["--nproc-per-node"]
    assert is_unknown("--unheard-of", True)
    assert [flag for flag, takes_value in flags.items() if is_unknown(flag, takes_value)] == []
    # Behind the prefix, a switch that we took for a flag with a value would swallow the script.
    switches = {flag.lstrip("-").replace("-", "_") for flag in flags if not flags[flag]}
    assert switches <= set(SWITCHES)

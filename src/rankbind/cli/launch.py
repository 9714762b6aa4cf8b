"""`rankbind launch`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence

from ..base.options import Options
from ..base.text import say
from ..launch.launch import prepare
from ..launch.request import HOSTFILE
from ..launch.start import start
from ..process import command


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    command.undo_locale_coercion()
    if options.spare_nodes:
        from ..launch.spares import SpareLaunch

        with_spares = SpareLaunch(operands, options, flags)
        launch = with_spares.next_step()
    else:
        launch = prepare(operands, options, flags, os.environ)
    for note in launch.invocation.notes:
        say(note)
    if not options.dry_run:
        return with_spares.run(launch) if options.spare_nodes else start(launch)
    invocation = launch.invocation
    unset = [f"--unset={name}" for name in invocation.unset]
    print(shlex.join(["env", *unset, *invocation.words] if unset else invocation.words))
    for line in invocation.hostfile.splitlines():
        print(f"# {HOSTFILE}: {line}")
    return 0

"""`rankbind snapshot`."""

from __future__ import annotations

from ..base.hints import Mapping, Sequence
from ..base.options import Options
from ..machine import snapshot
from ..machine.load import load


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    print(snapshot.dump(load(options.machine, details=True)))
    return 0

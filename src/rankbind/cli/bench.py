"""`rankbind bench`."""

from __future__ import annotations

import json
import os
from itertools import pairwise

from ..base.errors import UsageError
from ..base.hints import Mapping, Sequence
from ..base.options import Options
from ..diagnose.bench import trials
from ..diagnose.bench.trials import BOUND, LAUNCHED, Variant
from ..diagnose.executing import tidy_up_on_signals
from ..frameworks.agents import recognise
from ..launch.launch import rankbind_command
from ..launchers import rows
from . import commands
from .screen import Progress, Screen

_PREFIXES = (("rankbind", "run"), ("rankbind", "launch"))


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    metric = trials.compile_metric(options.metric) if options.metric else None
    passed = {name: flags[name] for name in flags if name not in ("runs", "metric", "json")}
    both = variants(operands, rankbind_command(), passed)
    tidy_up_on_signals()
    changes = trials.differences(both)
    if changes == []:
        raise UsageError(
            "rankbind binds nothing in this command, so both runs of a pair would be the same",
            "start ranks with a launcher or with --per-node N, and without binding flags of "
            "the launcher's own, which rankbind keeps",
        )
    runs = trials.measure(both, options.runs, metric, Progress("finished", "run"))
    comparison = trials.compare(runs)
    verdict = _verdict(comparison, timed=metric is None)
    if options.json:
        numbers = comparison._asdict() if comparison else None
        report = {"verdict": verdict, "comparison": numbers, "changes": changes}
        print(json.dumps({**report, "runs": [run._asdict() for run in runs]}))
    else:
        _show(runs, comparison, verdict, "metric" if metric else "seconds", changes)
    if comparison is None:
        return 3
    return 1 if any(run.failure for run in runs) else 0


def variants(
    command: Sequence[str], rankbind: Sequence[str], flags: Mapping[str, str]
) -> dict[str, Variant]:
    """Both run under rankbind, so that they differ only in binding and not in their variables."""
    names = [os.path.basename(word).removesuffix(".pyz") for word in command]
    ends = [i + 2 for i, pair in enumerate(pairwise(names)) if pair in _PREFIXES]
    if ends:
        head, tail = list(command[: ends[-1]]), list(command[ends[-1] :])
        given, program = commands.parse(head[-1], tail)
        if "bind" in given:
            raise UsageError("the command sets --bind, which is what bench varies", "remove it")
        if not program:
            raise UsageError(f"no program follows `rankbind {head[-1]}`")
        options = tail[: -len(program)]
    else:
        start = _program_position(names)
        head, options, program = [*command[:start], *rankbind, "run"], ["--"], [*command[start:]]
    if agent := recognise.in_command(program, os.environ):
        raise UsageError(
            f"{agent.stated.name} starts the ranks itself, so a prefix before it would bind none",
            "write `-m rankbind run` before the script, after the agent's own options",
        )
    passed = [f"--{name}={value}" for name, value in flags.items()]
    layout = [flag for flag in passed if flag.startswith(("--per-node", "--device"))]
    return {
        LAUNCHED: Variant(head, ["--bind=off", *layout, *options], program),
        BOUND: Variant(head, ["--bind=auto", *passed, *options], program),
    }


def _program_position(names: Sequence[str]) -> int:
    if not names[0].startswith(rows.of_all("programs")):
        return 0
    for position, name in enumerate(names):
        is_python = name.startswith("python") or name.endswith(".py")
        if is_python or recognise.starts_with_agent(names[position:]):
            return position
    raise UsageError(
        f"cannot tell where {names[0]}'s own arguments end",
        "put `rankbind run` before the program, as in the real job",
    )


def _verdict(comparison: trials.Comparison | None, timed: bool) -> str:
    if comparison is None:
        return "too few runs succeeded"
    if not comparison.measurable:
        return "no measurable difference"
    more, less = ("slower", "faster") if timed else ("higher", "lower")
    return f"{less if comparison.difference < 0 else more} when bound"


def _show(
    runs: Sequence[trials.Run],
    comparison: trials.Comparison | None,
    verdict: str,
    unit: str,
    changes: Sequence[str] | None,
) -> None:
    screen = Screen()
    cells = {(r.pair, r.variant): "failed" if r.value is None else f"{r.value:.5g}" for r in runs}
    pairs = sorted({run.pair for run in runs})
    table = [(pair + 1, cells[pair, LAUNCHED], cells[pair, BOUND]) for pair in pairs]
    screen.table(("pair", f"{unit} {LAUNCHED}", BOUND), table)
    screen.line()
    if changes:
        screen.paragraph(f"Binding changes the ranks' {', '.join(changes)}.")
    else:
        screen.paragraph("A trial start did not show whether binding changes anything.", "yellow")
    for variant, pair, _, failure in runs:
        if failure:
            screen.paragraph(f"Pair {pair + 1} is left out: {variant}, {failure}", "red")
    if comparison:
        launched, difference = comparison.launched, comparison.difference
        share = f" ({difference / abs(launched):+.1%})" if launched else ""
        screen.paragraph(
            f"Bound minus as launched: {difference:+.5g}{share}, 95% interval "
            f"{comparison.low:+.5g} to {comparison.high:+.5g}, from {comparison.pairs} pairs."
        )
    screen.paragraph(f"Result: {verdict}.", "bold")
    if comparison and not comparison.measurable and comparison.is_rough:
        screen.paragraph("The interval is wide enough to hide a real difference. Raise --runs.")

"""`rankbind bench`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from ..base.errors import UsageError
from ..base.options import Options
from ..diagnose.bench import trials, variants
from ..diagnose.bench.trials import BOUND, LAUNCHED
from ..diagnose.executing import tidy_up_on_signals
from ..launch.launch import rankbind_command
from . import commands
from .screen import Progress, Screen


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    metric = trials.compile_metric(options.metric) if options.metric else None
    passed = {name: flags[name] for name in flags if name not in ("runs", "metric", "json")}
    both = variants.variants(operands, rankbind_command(), passed, commands.parse)
    tidy_up_on_signals()
    changes = variants.differences(both)
    if changes == []:
        raise UsageError(
            "rankbind binds nothing in this command, so both runs of a pair would be the same",
            "start ranks with a launcher or with --per-node N, and without binding flags of "
            "the launcher's own, which rankbind keeps",
        )
    command_lines = {name: variant.command for name, variant in both.items()}
    runs = trials.measure(command_lines, options.runs, metric, Progress("finished", "run"))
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
    rows = [(pair + 1, cells[pair, LAUNCHED], cells[pair, BOUND]) for pair in pairs]
    screen.table(("pair", f"{unit} {LAUNCHED}", BOUND), rows)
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

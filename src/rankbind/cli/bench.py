"""`rankbind bench`."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from ..base.errors import UsageError
from ..base.options import Options
from ..diagnose.bench import trials, variants
from ..diagnose.executing import tidy_up_on_signals
from ..launch.launch import rankbind_command
from . import commands
from .screen import Screen


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    metric = trials.compile_metric(options.metric) if options.metric else None
    passed = {
        name: value for name, value in flags.items() if name not in ("runs", "metric", "json")
    }
    both = variants.variants(operands, rankbind_command(), passed, commands.parse)
    tidy_up_on_signals()
    changes = variants.differences(both)
    if changes == []:
        raise UsageError(
            "rankbind binds nothing in this command, so both runs of a pair would be the same",
            "start ranks with a launcher or with --per-node N, and without binding flags of "
            "the launcher's own, which rankbind keeps",
        )
    with _progress(2 * options.runs) as advance:
        command_lines = {name: variant.command for name, variant in both.items()}
        runs = trials.measure(command_lines, options.runs, metric, advance)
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


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    """A bar, if stderr is a terminal and rich is installed."""
    if not os.isatty(2) or find_spec("rich") is None:
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    text, bar, *_, remaining = Progress.get_default_columns()
    columns = (text, bar, MofNCompleteColumn(), remaining)
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, refresh_per_second=1) as progress:
        task = progress.add_task("runs", total=total)
        yield lambda: progress.advance(task)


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
    cells = {
        (run.pair, run.variant): "failed" if run.value is None else f"{run.value:.5g}"
        for run in runs
    }
    pairs = sorted({run.pair for run in runs})
    screen.table(
        ("pair", f"{unit} {trials.LAUNCHED}", trials.BOUND),
        [(pair + 1, cells[pair, trials.LAUNCHED], cells[pair, trials.BOUND]) for pair in pairs],
    )
    screen.line()
    if changes:
        screen.paragraph(f"Binding changes the ranks' {', '.join(changes)}.")
    else:
        screen.paragraph("A trial start did not show whether binding changes anything.", "yellow")
    for run in runs:
        if run.failure:
            screen.paragraph(
                f"Pair {run.pair + 1} is left out: {run.variant}, {run.failure}", "red"
            )
    if comparison:
        share = (
            f" ({comparison.difference / abs(comparison.launched):+.1%})"
            if comparison.launched
            else ""
        )
        screen.paragraph(
            f"Bound minus as launched: {comparison.difference:+.5g}{share}, 95% interval "
            f"{comparison.low:+.5g} to {comparison.high:+.5g}, from {comparison.pairs} pairs."
        )
    screen.paragraph(f"Result: {verdict}.", "bold")
    if comparison and not comparison.measurable and comparison.is_rough:
        screen.paragraph("The interval is wide enough to hide a real difference. Raise --runs.")

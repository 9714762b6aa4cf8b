"""`rankbind bench`: run a command as launched and bound, in pairs, and compare."""

from __future__ import annotations

import math
import re
import statistics

from ...base.errors import UsageError
from ...base.hints import Callable, Mapping, Record, Sequence
from ...base.text import clip, masked
from ...machine.vendors import MASKS
from ..executing import Execution, ExternalCommand, execute

LAUNCHED, BOUND = "as launched", "bound"
_OUR_NOTE = re.compile("rankbind: (?!error)")
_NUMBER = re.compile(
    r"[-+]?(?:\d{1,3}(?:,\d{3})+(?![\d,])|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?"
)
# Student's t for a 95% interval, by degrees of freedom. Between two entries, the larger t is used.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}
_T |= {10: 2.228, 12: 2.179, 15: 2.131, 20: 2.086, 30: 2.042, 60: 2.0, 120: 1.98}
# What a rank inherits, as shell words. A container may have no Python.
_FACTS = {
    "CPUs": "$(grep Cpus_allowed_list /proc/self/status)",
    "threads": "$OMP_NUM_THREADS",
    "memory policy": "$(head -n 1 /proc/self/numa_maps | cut -d ' ' -f 2)",
    "visible devices": " ".join(f"${name}" for name in MASKS),
}
_PROBE = ("sh", "-c", f'echo "<inherited $RANK|{"|".join(_FACTS.values())}>"')


class Variant(Record):
    head: list[str]  # the launcher, and `rankbind run`
    options: list[str]  # rankbind's
    program: list[str]

    @property
    def command(self) -> list[str]:
        return [*self.head, *self.options, *self.program]


class Run(Record):
    variant: str
    pair: int
    value: float | None
    failure: str = ""


class Comparison(Record):
    """Bound minus as launched, over the pairs in which both runs succeeded."""

    pairs: int
    launched: float
    bound: float
    difference: float
    low: float
    high: float

    @property
    def measurable(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def is_rough(self) -> bool:
        """Binding typically gains 1 to 10%, which a wider interval cannot show."""
        return self.high - self.low > 0.1 * abs(self.launched)


def compile_metric(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except re.error as error:
        raise UsageError(f"--metric {clip(text)!r} is not a regular expression: {error}") from None


def differences(both: Mapping[str, Variant]) -> list[str] | None:
    """What binding changes for the ranks. None if a trial start did not show it."""
    launched, bound = _inherited(both[LAUNCHED]), _inherited(both[BOUND])
    if not launched or launched.keys() != bound.keys():
        return None
    return [
        fact
        for position, fact in enumerate(_FACTS)
        if any(launched[rank][position] != bound[rank][position] for rank in launched)
    ]


def _inherited(variant: Variant) -> dict[str, list[str]]:
    """Each rank's facts, from a start with a shell in the program's place."""
    interpreting = ("-m", "--module")  # these would take the shell for a Python module
    options = [word for word in variant.options if word not in interpreting]
    output = execute(ExternalCommand([*variant.head, *options, *_PROBE])).output
    lines = (line.split("|") for line in re.findall("<inherited (.*?)>", output))
    return {rank: facts for rank, *facts in lines if len(facts) == len(_FACTS)}


def measure(
    both: Mapping[str, Variant],
    pairs: int,
    metric: re.Pattern[str] | None,
    progress: Callable[[int, int], None],
) -> list[Run]:
    runs: list[Run] = []
    for pair in range(pairs):
        # Each goes first in turn, so that a warm cache or a drifting machine favours neither.
        for variant in (BOUND, LAUNCHED) if pair % 2 else (LAUNCHED, BOUND):
            progress(len(runs), 2 * pairs)
            value, failure = _value(execute(ExternalCommand(both[variant].command)), metric)
            runs.append(Run(variant, pair, value, masked(failure)))
        if pair == 0 and all(run.failure for run in runs):
            break
    progress(len(runs), len(runs))
    return runs


def _value(run: Execution, metric: re.Pattern[str] | None) -> tuple[float | None, str]:
    """The run's result, or why it has none."""
    if run.status:
        # The last line may be rankbind's own, which only repeats the status.
        lines = [line for line in run.output.strip().splitlines() if not _OUR_NOTE.match(line)]
        return None, f"exit status {run.status}: {clip(''.join(lines[-1:]), 200)}"
    if metric is None:
        return run.seconds, ""
    matches = list(metric.finditer(run.output))
    text = (matches[-1][1 if metric.groups else 0] or "") if matches else ""
    number = _NUMBER.search(text)
    if number is None or not math.isfinite(value := float(number[0].replace(",", ""))):
        found = f"{clip(text)!r}, which holds no number" if matches else "nothing"
        return None, f"--metric matched {found}"
    return value, ""


def margin_of(values: Sequence[float]) -> float:
    """Half the width of their mean's 95% interval."""
    t = _T[max(freedom for freedom in _T if freedom < len(values))]
    return t * statistics.stdev(values) / math.sqrt(len(values))


def compare(runs: Sequence[Run]) -> Comparison | None:
    """None with fewer than two whole pairs."""
    values = {(run.variant, run.pair): run.value for run in runs if run.value is not None}
    pairs = [n for variant, n in values if variant == LAUNCHED and (BOUND, n) in values]
    if len(pairs) < 2:
        return None
    differences = [values[BOUND, n] - values[LAUNCHED, n] for n in pairs]
    mean, margin = statistics.fmean(differences), margin_of(differences)
    launched, bound = (statistics.fmean(values[v, n] for n in pairs) for v in (LAUNCHED, BOUND))
    return Comparison(len(pairs), launched, bound, mean, mean - margin, mean + margin)

"""What the benchmarks share: the tests' labs, interleaved runs, and a table."""

import contextlib
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.cluster import Cluster

HERE = Path(__file__).resolve().parent


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextlib.contextmanager
def cluster() -> Iterator[Cluster]:
    with scratch() as folder:
        lab = Cluster(folder / "state")
        lab.up()
        try:
            yield lab
        finally:
            lab.down()


def interleaved(variants: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Every variant once a round, each going first in turn, so that drift favours none."""
    names = list(variants)
    results: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(variants[name]())
    return results


def ratio(values: Sequence[float], beside: Sequence[float]) -> float:
    """The median over rounds."""
    return statistics.median(value / base for value, base in zip(values, beside, strict=True))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row as soon as it is measured."""
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()

"""Sets of CPUs (or NUMA nodes, or ranks) as lists like `0-3,8` and as hex masks."""

from __future__ import annotations

from .errors import RankbindError
from .hints import Iterable
from .text import clip, whole_range

MAX_CPUS = 65536  # Linux stops at 8,192
_HEX_DIGITS = frozenset("0123456789abcdefABCDEF")


def _refuse(text: str, why: str) -> RankbindError:
    return RankbindError(
        f"{clip(text)!r} is not a set of CPUs: {why}",
        "write a list such as 0-3,8 or a mask such as 0x10f",
    )


def parse_list(text: str) -> frozenset[int]:
    """The kernel's list format. Empty text is the empty set."""
    first, _, second = text.partition(",")
    if first.isdigit() and second.isdigit() and len(text) < 10 and text.isascii():
        pair = frozenset((int(first), int(second)))  # a core's two threads, read for every core
        if max(pair) < MAX_CPUS:
            return pair
    spans = []
    for part in filter(None, text.split(",")):
        if not (span := whole_range(part)):
            raise _refuse(text, f"{clip(part)!r} is neither a number nor a rising range")
        if span.stop > MAX_CPUS:
            raise _refuse(text, f"the limit is {MAX_CPUS} CPUs")
        spans.append((span.start, span.stop))
    cpus: list[int] = []
    for start, stop in sorted(spans):  # sorted, so that repeated ranges cost nothing
        cpus += range(max(start, cpus[-1] + 1) if cpus else start, stop)
    return frozenset(cpus)


def parse_mask(text: str) -> frozenset[int]:
    """One hex number, or comma-separated 32-bit words with the most significant first."""
    words = [word.strip().removeprefix("0x") for word in text.lower().split(",")]
    digits = "".join([words[0], *(word.zfill(8) for word in words[1:])]).lstrip("0")
    if not any(words) or not _HEX_DIGITS.issuperset(digits):
        raise _refuse(text, "it is not hexadecimal")
    if len(digits) > MAX_CPUS // 4:
        raise _refuse(text, f"the limit is {MAX_CPUS} CPUs")
    bits = bin(int(digits or "0", 16))[:1:-1]
    return frozenset(cpu for cpu, bit in enumerate(bits) if bit == "1")


def parse_typed(text: str) -> frozenset[int]:
    """A list or a mask, as people type it or paste it from taskset, hwloc or Slurm."""
    cleaned = text.lower().replace("\ufeff", "").replace("\u2013", "-").strip().strip("[]{}\"'")
    cleaned = "-".join(side.strip() for side in cleaned.split("-"))
    words = [word.strip() for word in cleaned.split(",")]
    in_words = "" in words[:-1] or all(
        len(w.removeprefix("0x")) == 8 or w == "0x0" for w in words[1:]
    )
    if "-" not in cleaned and (not cleaned.isascii() or any(char.isalpha() for char in cleaned)):
        if in_words:
            return parse_mask(cleaned)
        return frozenset().union(*map(parse_mask, filter(None, words)))  # a list of masks
    if "-" not in cleaned and all(len(word) == 8 and word.isdigit() for word in words):
        return parse_mask(cleaned)
    return parse_list(",".join(cleaned.replace(",", " ").split()))


def format_list(numbers: Iterable[int]) -> str:
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if spans and number <= spans[-1][1] + 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)


def format_mask(cpus: Iterable[int]) -> str:
    return hex(sum(1 << cpu for cpu in set(cpus)))

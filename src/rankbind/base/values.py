"""The grammars of options' values. Each takes the text as a user typed it."""

from __future__ import annotations

from . import cpulist, hostlist
from .errors import RankbindError
from .hints import Callable, Mapping, Sequence
from .options import MAX_RANKS, MAX_RANKS_PER_NODE
from .text import closest, whole_number, whole_range

_SECONDS_IN = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS_IN |= {"h": 3600, "hr": 3600, "hour": 3600}


def _expected(what: str) -> RankbindError:
    return RankbindError(f"expected {what}")


def word(text: str) -> str:
    return text.strip().lower()


def number(low: int, high: int, *words: str) -> Callable[[str], int | str]:
    def parse(text: str) -> int | str:
        if word(text) in words:
            return word(text)
        value = whole_number(text)
        if value is None or not low <= value <= high:
            raise _expected(" or ".join([f"a number from {low} to {high}", *words]))
        return value

    return parse


def choice(words: Sequence[str], aliases: Mapping[str, str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        chosen = aliases.get(word(text), word(text))
        if chosen not in words:
            near = closest(chosen, words)
            hint = f" (did you mean {near}?)" if near else ""
            raise _expected(f"one of {', '.join(words)}{hint}")
        return chosen

    return parse


def truth(text: str) -> bool:
    if word(text) not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise _expected("1 or 0")
    return word(text) in ("1", "true", "yes", "on")


def seconds_or_zero(text: str) -> float:
    """`90`, `90s`, `10min`, `1h`, or Slurm's `MM:SS` and `HH:MM:SS`."""
    digits = word(text).rstrip("abcdefghijklmnopqrstuvwxyz")
    unit = word(text)[len(digits) :]
    try:
        parts = [float(part) for part in digits.split(":")]
        factor = _SECONDS_IN[unit.removesuffix("s") if len(unit) > 2 else unit]
    except (ValueError, KeyError):
        parts, factor = [], 0
    total = factor * sum(part * 60**place for place, part in enumerate(reversed(parts[-3:])))
    is_clock = len(parts) in (2, 3) and not unit
    if not (len(parts) == 1 or is_clock) or min(parts) < 0 or not total <= 1e7:
        raise _expected("a time such as 90, 90s, 10min or 00:10:00")
    return total


def seconds(text: str) -> float:
    if value := seconds_or_zero(text):
        return value
    raise _expected("a time above zero")


def signal(text: str) -> int:
    """`USR1`, `SIGUSR1` or its number. A rank must be able to handle it."""
    from signal import Signals

    name = "SIG" + text.strip().upper().removeprefix("SIG")
    for known in Signals:
        is_meant = name == known.name or whole_number(text) == known
        if is_meant and known.name not in ("SIGKILL", "SIGSTOP"):
            return int(known)
    raise _expected("a signal that a script can handle, such as USR1 or TERM")


def _span(text: str, low: int, high: int, example: str) -> range:
    if (span := whole_range(text)) and low <= span[0] and span[-1] <= high:
        return span
    raise _expected(example)


def ports(text: str) -> range:
    return _span(text, 1, 65535, "ports such as 20000-29999")


def ranks(text: str) -> tuple[range, ...]:
    example = f"ranks such as 0,8-15, below {MAX_RANKS:,}"
    return tuple(_span(part, 0, MAX_RANKS - 1, example) for part in text.split(","))


def local_ranks(text: str) -> frozenset[int]:
    example = f"local ranks such as 0,1, below {MAX_RANKS_PER_NODE}"
    spans = {_span(part, 0, MAX_RANKS_PER_NODE - 1, example) for part in text.split(",")}
    return frozenset().union(*spans)


def streams(text: str) -> dict[int | None, int]:
    """torchrun's: one number for all local ranks, or pairs such as `0:1,1:3`."""
    chosen: dict[int | None, int] = {}
    for part in text.split(","):
        rank, colon, which = part.rpartition(":")
        if which.strip() not in ("0", "1", "2", "3") or (colon and whole_number(rank) is None):
            raise _expected("1 (stdout), 2 (stderr), 3 (both), 0, or pairs such as 0:1,1:3")
        chosen[int(rank) if colon else None] = int(which)
    return chosen


def numa_list(text: str) -> tuple[int, ...]:
    numbers = [whole_number(part) for part in text.replace(",", " ").split()]
    if None in numbers or not 0 < len(numbers) <= MAX_RANKS_PER_NODE:
        raise _expected("one NUMA node for each device, such as 0,0,1,1")
    return tuple(value for value in numbers if value is not None)


def cpus(text: str) -> frozenset[int]:
    if found := cpulist.parse_typed(text):
        return found
    raise _expected("at least one CPU")


def masks(text: str) -> tuple[frozenset[int], ...]:
    if text.count(":") >= MAX_RANKS_PER_NODE:
        raise _expected(f"at most {MAX_RANKS_PER_NODE} masks")
    return tuple(map(cpus, text.split(":")))


def host(text: str) -> str:
    name = text.strip().removeprefix("[").removesuffix("]")
    if not hostlist.is_host_name(name) or name.count(":") == 1:
        raise _expected("a host name or an IP address, without a port")
    return name


def endpoint(text: str) -> tuple[str, int | None]:
    """`HOST[:PORT]`. Port 0 asks for any free one."""
    name = hostlist.without_port(text.strip())
    rest = text.strip().removeprefix("[").removeprefix(name).removeprefix("]")
    port = whole_number(rest.removeprefix(":"))
    if not hostlist.is_host_name(name) or (rest and (port is None or port > 65535)):
        raise _expected("a host and a port, such as node01:29400")
    return name, port


def host_suffix(text: str) -> str:
    if not hostlist.is_host_name("host" + text) or ":" in text:
        raise _expected("the end of a host name, such as -ib or .hsn.example.org")
    return text

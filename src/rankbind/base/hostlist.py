"""Slurm-style host lists such as `gpu[01-04,07],login`. Order and repeats are kept."""

from __future__ import annotations

from .cpulist import format_list
from .errors import RankbindError
from .hints import Iterable
from .text import clip, whole_range

MAX_HOSTS = 1_000_000
MAX_NAME = 255
_DIGITS = "0123456789"
_LOWER = "abcdefghijklmnopqrstuvwxyz"
_NAME_CHARACTERS = frozenset(_DIGITS + _LOWER + _LOWER.upper() + "._-:%")
_LOOPBACK = ("localhost", "localhost.localdomain", "localhost6", "ip6-localhost", "::1")


def is_host_name(name: str) -> bool:
    """True for a name or an address that no program can mistake for an option or a command."""
    return 0 < len(name) <= MAX_NAME and name[0] not in "-.%" and _NAME_CHARACTERS.issuperset(name)


def is_loopback(name: str) -> bool:
    name = name.lower().removeprefix("::ffff:")
    numeric = name.replace(".", "").isdigit()
    return name in (*_LOOPBACK, "::", "0.0.0.0") or (numeric and name.startswith("127."))


def short_name(host: str) -> str:
    """For comparing names: no domain and no case. An address stays whole."""
    return host.lower() if host.replace(".", "").isdigit() else host.partition(".")[0].lower()


def without_port(endpoint: str) -> str:
    if endpoint.startswith("["):
        return endpoint[1:].partition("]")[0]
    return endpoint.partition(":")[0] if endpoint.count(":") == 1 else endpoint


def _refuse(text: str, why: str) -> RankbindError:
    return RankbindError(f"{clip(text)!r} is not a host list: {why}")


def split(text: str) -> list[str]:
    """The list's patterns: commas and blanks separate them, except inside brackets."""
    patterns, start, inside = [], 0, False
    for position, char in enumerate(text):
        if char in "[]":
            if inside != (char == "]"):
                raise _refuse(text, "its brackets do not match")
            inside = not inside
        elif not inside and (char == "," or char.isspace()):
            patterns.append(text[start:position])
            start = position + 1
    if inside:
        raise _refuse(text, "its brackets do not match")
    return [pattern for pattern in (*patterns, text[start:]) if pattern]


def _numbers(text: str, ranges: str, room: int) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        if not (span := whole_range(part)):
            raise _refuse(text, f"{clip(part)!r} is not a rising range of numbers")
        if len(numbers) + len(span) > room:
            raise _refuse(text, f"the limit is {MAX_HOSTS:,} hosts")
        width = len(part.partition("-")[0].strip())
        numbers += [str(number).zfill(width) for number in span]
    return numbers


def expand(text: str) -> list[str]:
    hosts: list[str] = []
    for pattern in split(text):
        prefix, *groups = pattern.split("[")
        names = [prefix]
        for group in groups:
            ranges, _, suffix = group.partition("]")
            if len(names[-1]) + len(suffix) > MAX_NAME:
                raise _refuse(text, f"a name is longer than {MAX_NAME} characters")
            numbers = _numbers(text, ranges, (MAX_HOSTS - len(hosts)) // len(names))
            names = [name + number + suffix for name in names for number in numbers]
        if not is_host_name(names[-1]):
            raise _refuse(text, f"{clip(names[-1])!r} is not a host name")
        hosts += names
    return hosts


def fold(hosts: Iterable[str]) -> str:
    """The hosts as a short sorted list, for messages."""
    families: dict[tuple[str, str, int], list[int]] = {}
    for host in set(hosts):
        end = max(map(host.rfind, _DIGITS)) + 1
        prefix = host[:end].rstrip(_DIGITS)
        width = end - len(prefix) if end - len(prefix) <= 18 else 0
        key = (prefix, host[end:], width) if width else (host, "", 0)
        families.setdefault(key, []).append(int(host[len(prefix) : end]) if width else 0)
    return ",".join(_fold_family(*key, numbers) for key, numbers in sorted(families.items()))


def _fold_family(prefix: str, suffix: str, width: int, numbers: list[int]) -> str:
    if not width:
        return prefix
    spans = ",".join(
        "-".join(end.zfill(width) for end in span.split("-"))
        for span in format_list(numbers).split(",")
    )
    return f"{prefix}[{spans}]{suffix}" if len(numbers) > 1 else prefix + spans + suffix


def with_suffix(host: str, suffix: str) -> str:
    """The host's name on the fast network. Addresses stay as they are."""
    if not suffix or host.replace(".", "").isdigit() or ":" in host or host.endswith(suffix):
        return host
    name, dot, domain = host.partition(".")
    return name + suffix if suffix.startswith(".") or not dot else f"{name}{suffix}.{domain}"

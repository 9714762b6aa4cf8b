"""Host files as Open MPI, Hydra, PBS, Grid Engine and people write them."""

from __future__ import annotations

import re
from collections import Counter
from itertools import islice

from ..base import files, hostlist
from ..base.errors import RankbindError
from ..base.hints import Iterator, Record
from ..base.options import MAX_RANKS, MAX_RANKS_PER_NODE
from ..base.text import clip, whole_number

MAX_MEGABYTES = 32
_FIX = "write one host per line, as `node01`, `node01:4` or `node01 slots=4`"
_TOO_MANY_HOSTS = f"the limit is {hostlist.MAX_HOSTS:,} hosts"
_TOO_MANY_SLOTS = f"the limit is {MAX_RANKS:,} slots in all"

_SLOTS = ("slots", "slot", "cpu", "cpus", "count")
_SETTINGS = {
    **dict.fromkeys(_SLOTS, "slots"),
    **{f"max_{key}": "max_slots" for key in _SLOTS},
    **{f"{key}_max": "max_slots" for key in _SLOTS},
    "maxslots": "max_slots",
    **dict.fromkeys(("user", "username", "user_name"), "user"),
    "port": "port",
}
# Open MPI's description of the hardware, and Hydra's binding and interface.
_UNUSED = ("boards", "sockets", "sockets_per_board", "cores", "cores_per_socket", "binding", "ifhn")

_COMMENT = re.compile(r"#.*|//.*|/\*(?s:.*?)(?:\*/|\Z)")
_BINDING = re.compile(r"binding[ \t]*=[ \t]*\S+")  # its value may hold commas
_LINE = re.compile(r"\S.*")
_WORD = re.compile(r"(?:[^\s,\[]+|\[[^\]]*\]?)+")
_USER = re.compile(r"\w[\w.-]{0,63}", re.ASCII)


class Hosts(Record):
    slots: dict[str, int | None]  # in order of first mention; a bare name met once has None
    limits: dict[str, int]  # the most ranks that a host may run
    users: dict[str, str]  # for ssh
    ports: dict[str, int]
    unused: set[str]  # settings that were accepted, and have no effect


def read(path: str) -> dict[str, int | None]:
    return read_hosts(path).slots


def parse(text: str, origin: str) -> dict[str, int | None]:
    return parse_hosts(text, origin).slots


def parse_option(text: str, origin: str) -> Hosts:
    """The value of --hosts, in which blanks part hosts as commas do."""
    return parse_hosts(" , ".join(hostlist.split(text)), origin)


def read_hosts(path: str) -> Hosts:
    return parse_hosts(files.read_user_text(path, MAX_MEGABYTES), path)


def parse_hosts(text: str, origin: str) -> Hosts:
    text = _BINDING.sub("binding=ignored", _without_comments(text))
    if excess := _plain_excess(text):
        raise RankbindError(f"{origin}: {excess}", "name fewer")
    table = _Table()
    for line in _LINE.finditer(text):
        try:
            for pattern, settings in _entries(line[0]):
                table.add(pattern, settings)
        except RankbindError as error:
            number = text.count("\n", 0, line.start()) + 1
            where = f"{origin}, line {number}" if "\n" in text else origin
            raise RankbindError(f"{where}: {error.message}", _FIX) from None
    hosts = table.finish()
    if not hosts.slots:
        raise RankbindError(f"{origin} names no host", _FIX)
    return hosts


def _without_comments(text: str) -> str:
    """Lines keep their numbers."""
    if "/*" not in text:
        return re.sub("#.*|//.*", "", text)  # several times faster
    return _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)


def _plain_excess(text: str) -> str:
    """The limit that a quick count shows to be exceeded. Parsing a million lines takes seconds."""
    most = hostlist.MAX_HOSTS
    items = re.finditer(r"[^\s,][^\n,]*", text)
    mentions = sum(1 for _ in islice(items, most + 1))
    if mentions <= most and "[" in text:
        patterns = Counter(re.findall(r"(?:\[[\d,-]+\][^\s,\[]*)+", text))
        mentions += sum(times * _further_hosts(pattern) for pattern, times in patterns.items())
    if mentions > most:
        return _TOO_MANY_HOSTS
    if mentions * MAX_RANKS_PER_NODE > MAX_RANKS and "^" not in text and " =" not in text:
        counts = Counter(re.findall(r"[ \t](?:slots=)?(\d{1,4})(?!\S)", text))
        # The end of an IPv6 address is no count.
        if ":" in text and not re.search(r":[^\s,]*:", text):
            counts.update(re.findall(r":(\d{1,4})\b", text))
        if sum(int(count) * times for count, times in counts.items()) > MAX_RANKS:
            return _TOO_MANY_SLOTS
    return ""


def _further_hosts(pattern: str) -> int:
    """How many more hosts a pattern's brackets name than its commas suggest."""
    hosts = 1
    for group in pattern.split("[")[1:]:
        numbers = group.partition("]")[0]
        spans = re.findall(r"(\d{1,18})-(\d{1,18})", numbers)
        hosts *= numbers.count(",") + 1 + sum(int(high) - int(low) for low, high in spans)
    return hosts - 1 - pattern.count(",")


class _Table:
    def __init__(self) -> None:
        self._hosts = Hosts({}, {}, {}, {}, set())
        self._spelling: dict[str, str] = {}  # case differs only by accident: the first one stands
        self._excluded: set[str] = set()
        self._mentions = 0
        self._total = 0

    def add(self, pattern: str, settings: dict[str, str]) -> None:
        user, at, hosts = pattern.removeprefix("^").rpartition("@")
        if at:
            settings.setdefault("user", user)
        names = _expand(hosts)
        self._mentions += len(names)
        if self._mentions > hostlist.MAX_HOSTS:
            raise RankbindError(_TOO_MANY_HOSTS)
        if pattern.startswith("^"):
            self._excluded.update(name.lower() for name in names)
            return
        limit = _number(settings, "max_slots", "slot count", MAX_RANKS_PER_NODE)
        count = _number(settings, "slots", "slot count", MAX_RANKS_PER_NODE) or limit
        port = _number(settings, "port", "port", 65535)
        if count and limit and count > limit:
            raise RankbindError(f"{count} slots are more than max_slots={limit}")
        if "user" in settings and not _USER.fullmatch(settings["user"]):
            raise RankbindError(f"{clip(settings['user'])!r} is not a user name")
        self._total += len(names) * (count or 1)
        if self._total > MAX_RANKS:
            raise RankbindError(_TOO_MANY_SLOTS)
        slots, limits, users, ports, unused = self._hosts
        unused.update(settings.keys() & _UNUSED)
        for name in names:
            host = self._spelling.setdefault(name.lower(), name)
            slots[host] = (slots[host] or 1) + (count or 1) if host in slots else count
            if (slots[host] or 1) > MAX_RANKS_PER_NODE:
                raise RankbindError(
                    f"{host} gets more slots than the limit of {MAX_RANKS_PER_NODE}"
                )
            if limit:
                limits[host] = limits.get(host, 0) + limit
            if "user" in settings:
                users[host] = settings["user"]
            if port:
                ports[host] = port

    def finish(self) -> Hosts:
        hosts = self._hosts
        for name in self._excluded & self._spelling.keys():
            for table in (hosts.slots, hosts.limits, hosts.users, hosts.ports):
                table.pop(self._spelling[name], None)
        return hosts


def _entries(line: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each host pattern of a line, with its settings under our names for them."""
    words = _WORD.findall(re.sub(r" ?([=:]) ?", r"\1", " ".join(line.split())))
    has_queue = len(words) >= 3 and words[1].isdigit() and "@" in words[2]
    if has_queue and "," not in line.partition("@")[0]:
        words = words[:2]  # Grid Engine: host, slots, queue, binding
    may_list_several = "," in line
    pattern = None
    settings: dict[str, str] = {}
    for word in words:
        if word.isdigit() or "=" in word:
            key, value = _setting(word)
            if pattern is None or key in settings:
                raise RankbindError(f"{clip(word)!r} follows no host that still needs it")
            settings[key] = value
            continue
        if pattern is not None:
            if not may_list_several:
                raise RankbindError(
                    f"{clip(word)!r} after the host is neither a count nor a setting"
                )
            yield pattern, settings
        pattern, settings = word, {}
        if word.count(":") == 1:
            pattern, settings["slots"] = word.split(":")
    if pattern is not None:
        yield pattern, settings


def _setting(word: str) -> tuple[str, str]:
    if word.isdigit():
        return "slots", word
    spelled, _, value = word.partition("=")
    key = spelled.lower().replace("-", "_")
    if key not in _SETTINGS and key not in _UNUSED:
        raise RankbindError(f"{clip(word)!r} is not a setting that rankbind knows")
    return _SETTINGS.get(key, key), value


def _expand(pattern: str) -> list[str]:
    hosts = [pattern] if hostlist.is_host_name(pattern) else hostlist.expand(pattern)
    if not hosts:
        raise RankbindError("a count or a user stands without a host")
    if ":" in pattern:
        import ipaddress

        try:
            ipaddress.IPv6Address(pattern)
        except ValueError:
            raise RankbindError(f"{clip(pattern)!r} is neither host:slots nor an address") from None
    return hosts


def _number(settings: dict[str, str], key: str, noun: str, most: int) -> int | None:
    if key not in settings:
        return None
    number = whole_number(settings[key])
    if not number or number > most:
        raise RankbindError(f"{clip(settings[key])!r} is not a {noun} from 1 to {most}")
    return number

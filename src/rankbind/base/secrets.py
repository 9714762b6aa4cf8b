"""The one filter for secrets, for all that rankbind prints, stores or sends. Pure.

Any part of a URL or a command line can be a secret, so only the URL's scheme and host and the
command's program are kept. An environment variable's value is shown as `$NAME` unless it is plainly
harmless. Anything else that is shaped like a credential is shown as `(hidden)`.

Watched ranks load this file by its path, so it must run on Python 3.8 and import nothing: not
this package, and not `re`, which the script could notice and which would slow every start.
"""

from __future__ import annotations

TYPE_CHECKING = False

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    Hit = tuple[int, int, str]  # a secret's start and end, and what is shown in its place
    # The value, what is shown in its place, and whether it is certain to be a secret.
    Secret = tuple[str, str, bool]

HIDDEN = "(hidden)"


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Endings of names that suggest a secret. The ambiguous ones are also everyday words.
_PASSWORDS = _words("password passwd passphrase secret apikey accesskey secretkey privatekey")
_TOKENS = _words("token cred creds credential credentials jwt authorization cookie")
_AMBIGUOUS = _words("key pass pwd pw auth sig signature pat")
_HEADERS = _words("authorization cookie")  # their values have several words
# Variables that describe a job: by the last word of their name, or by who sets them.
_DESCRIPTIONS = _words(
    "host hosts hostname hostnames addr addrs address ip endpoint node nodes nodelist head master "
    "server name user logname model arch dtype type precision backend device devices dataset "
    "project queue partition file path dir version id lang term env"
)
_SETTINGS = _words(
    "SLURM OMPI PMI PMIX PBS LSB PET TORCH PYTORCH NCCL GLOO CUDA OMP GOMP KMP ONEAPI LC RANKBIND"
)
_ISSUERS = _words(
    "hf_ sk- sk_ ghp_ gho_ ghs_ ghu_ github_pat_ glpat- xox nvapi- AKIA ASIA AIza eyJ"
)
_SWITCHES = _words("true false none null yes no on off")

_DIGITS = "0123456789"
_LOWER = "abcdefghijklmnopqrstuvwxyz"
_ALPHANUMERIC = _LOWER + _LOWER.upper() + _DIGITS
_COMMAND_SIGNS = "!#$%&*+-./:;=?@^_~|"
_URL_SIGNS = _COMMAND_SIGNS + ",()[]"
_QUOTES = "\"'`"
_SHORTEST = 8  # hiding a shorter value wherever it stands would garble ordinary words
_SHORTEST_RANDOM = 20
_MAX_PASSES = 8
_MAX_REREAD = 200
_last: tuple[dict[str, str], list[Secret]] = {}, []


def mask(text: str, environ: Mapping[str, str], is_ours: bool = False) -> str:
    """`text` without secrets and terminal colours. Mask first, and only then shorten.

    In rankbind's own messages (`is_ours`), command lines are advice, and stay whole.
    """
    known = _known_secrets(environ)
    # Hiding one thing can expose the edge of another, so repeat until nothing changes.
    for _ in range(_MAX_PASSES):
        before, text = text, _without_colours(text)
        text = text if is_ours else _without_arguments(text)
        found = [*_occurrences(text, known), *_urls(text), *_named_values(text)]
        text = _replace(text, [*found, *_random_tokens(text)])
        if text == before:
            return text
    return HIDDEN


def mask_variable(name: str, environ: Mapping[str, str]) -> str:
    """The value of a variable that is shown on purpose, with any secret in it hidden."""
    if _is_named_secret(name, environ[name]):
        return HIDDEN
    return mask(environ[name], {**environ, name: ""}, is_ours=True)


def _replace(text: str, found: list[Hit]) -> str:
    parts, position = [], 0
    for start, end, marker in sorted(found, key=lambda hit: (hit[0], -hit[1], hit[2] == HIDDEN)):
        if start >= position:
            parts += [text[position:start], marker]
        position = max(position, end)
    return "".join(parts) + text[position:]


def _without_colours(text: str) -> str:
    first, *others = text.split("\x1b[")
    rests = ((part, part.lstrip(_DIGITS + ";")) for part in others)
    return first + "".join(rest[1:] if rest[:1] == "m" else f"\x1b[{part}" for part, rest in rests)


# URLs and command lines


def _urls(text: str) -> Iterator[Hit]:
    """The login, and all that follows the host. `requests` prints a bare path after `url:`."""
    previous = ""
    for start, word in _runs(text, _URL_SIGNS):
        scheme, _, address = word.partition("://" if "://" in word else "%3A%2F%2F")
        is_login = ":" in word.partition("@")[0] and "@" in word and "@sha256:" not in word
        if not address and (is_login or previous.lower().rstrip(":=") in ("url", "uri")):
            address = word
        previous, start = word, start + len(word) - len(address)
        login = address.partition("?")[0].rpartition("@")[0]
        port = login.partition("/")[0].partition(":")[2]
        if "/" in login and (not port or port.isdigit()):
            login = ""  # this @ is in the path, and not after a password with a slash
        elif login:
            yield start, start + len(login), HIDDEN
        path, end = _end(address, len(login), "/?#%;"), len(address.rstrip(".,:;)]"))
        if address[path:end].strip("/") and not scheme.endswith("file"):
            yield start + path, start + end, "/..."


def _without_arguments(text: str) -> str:
    """Keep only the program of a command, in subprocess's errors and wherever options show one."""
    # Python 3.15 gives the command's repr, without the quotes that earlier releases put around it.
    ending = " returned non-zero "
    for start in ("[", "(", '"') if ending in text else ("['", "('"):
        if f"Command {start}" in text:
            text = text.replace(f"Command {start}", f"Command '{start}")
            text = text.replace(ending, f"'{ending}")
    first, *commands = text.split("Command '")
    for number, part in enumerate(commands):
        end = max(part.rfind(f"' {verb} ") for verb in ("returned", "timed out", "died"))
        line = part[:end] if end >= 0 else part
        program = next((word for _, word in _runs(line, "_-./=+") if "=" not in word), "")
        commands[number] = program + " ..." * (line != program) + part[len(line) :]
    return "\n".join(map(_up_to_program, "Command '".join([first, *commands]).split("\n")))


def _up_to_program(line: str) -> str:
    """Prose that names a flag, as in "pass --force", stays whole. So does advice to run pip."""
    words = list(_runs(line, _COMMAND_SIGNS))
    for number, (_, option) in enumerate(words):
        is_option = option[0] == "-" and option.lstrip("-")[:1].isalpha()
        if not is_option or option[1:4] in ("inf", "nan"):
            continue
        for start, word in words[max(0, number - 3) : number]:
            if word.endswith("pip"):
                break
            is_cited = line.endswith((": ", "'", '"'), 0, start)
            is_program = is_cited and word.islower() and word[-1] != ":"
            if is_program or (option[1] != "-" and start == words[number - 1][0]):
                return f"{line[: start + len(word)]} ..."
    return line


# Secrets by where they come from


def _known_secrets(environ: Mapping[str, str]) -> list[Secret]:
    """Cached until the variables change, since a table is masked cell by cell."""
    global _last
    variables, last = dict(environ), _last
    if variables != last[0]:
        last = _last = variables, _secrets_of(variables)
    return last[1]


def _secrets_of(environ: Mapping[str, str]) -> list[Secret]:
    variables = {name: value.strip() for name, value in environ.items()}
    described = {value for name, value in variables.items() if _describes_job(name)}
    found = []
    for name, value in variables.items():
        if _is_named_secret(name, value):
            found += [(line.strip(), f"${name}", True) for line in (value, *value.splitlines())]
        elif value not in described and not _is_harmless(value):
            found.append((value, f"${name}", False))
        if any(word in value.lower() for word in ("@", "pass", "key", *_PASSWORDS, *_TOKENS)):
            # The password within a URL or a list of flags may also be quoted by itself.
            hits = [hit for hit in (*_named_values(value), *_urls(value)) if hit[2] == HIDDEN]
            inner = [value[start:end].split(":")[-1] for start, end, _ in hits]
            found += [(part, HIDDEN, True) for part in inner if not _is_word(part)]
    markers = " ".join([HIDDEN, *(marker for _, marker, _ in found)])
    return [
        (spelling, marker, is_sure)
        for value, marker, is_sure in found
        if len(value) >= 4 and value not in markers
        for spelling in _spellings(value)
    ]


def _spellings(value: str) -> set[str]:
    """As it is, and as a repr, JSON and a URL would have it."""
    escaped = repr(value + "'\"")[1:-4].replace("\\'", "'")
    plain = (_ALPHANUMERIC + "_.-~").encode()
    data = value.encode(errors="replace")
    in_url = "".join(chr(byte) if byte in plain else f"%{byte:02X}" for byte in data)
    return {value, escaped, escaped.replace("'", "\\'"), escaped.replace('"', '\\"'), in_url}


def _occurrences(text: str, known: list[Secret]) -> Iterator[Hit]:
    for value, marker, is_sure in known:
        # A short or doubtful value that is only a part of a path or a name is no secret there.
        is_anywhere = is_sure and len(value) >= _SHORTEST and not _is_word(value)
        start = text.find(value)
        while start >= 0:
            end = start + len(value)
            around = text[start - 1 : start] + text[end : end + 1].strip(".")
            if is_anywhere or not any(char.isalnum() or char in "_-/." for char in around):
                yield start, end, marker
            start = text.find(value, end)


def _is_named_secret(name: str, value: str) -> bool:
    is_setting = value.lower() in _SWITCHES or (value.isdigit() and len(value) < 6)
    is_password = _last_part(name) in ("pass", "password")
    if not value or is_setting or (_is_path(value) and not is_password):
        return False
    return any(
        _names_secret(word) or word.endswith(("key", "pass", "pwd")) for word in _parts(name)
    )


def _describes_job(name: str) -> bool:
    return name.partition("_")[0] in _SETTINGS or _last_part(name) in _DESCRIPTIONS


def _is_harmless(value: str) -> bool:
    """Short, a word, numbers, a path, or a name such as `node1.example.org` or `org/model-7B`."""
    if len(value) < _SHORTEST or _is_word(value) or _is_path(value):
        return True
    if not value.strip(_DIGITS + " .,:-+ex()[]"):
        return True
    if value.strip(_ALPHANUMERIC + "._-/:,[]") or _is_random(value) or any(_urls(value)):
        return False
    if "/" in value:
        return not value.rpartition("/")[2].isdigit()
    return "." in value and value.rpartition(".")[2].partition(":")[0].isalpha()


def _is_word(value: str) -> bool:
    return len(value) <= 12 and value.isalpha() and (value[1:].islower() or value.isupper())


def _is_path(value: str) -> bool:
    """One in 64 keys in base64 also begins with a slash."""
    return value.startswith(("/", "./", "../", "~/")) and not _is_base64(value)


def _is_base64(word: str) -> bool:
    return not word.strip(_ALPHANUMERIC + "+/=") and _is_scrambled(word)


def _parts(name: str) -> list[str]:
    return [word.rstrip(_DIGITS) for _, word in _runs(name.lower(), "") if not word.isdigit()]


def _last_part(name: str) -> str:
    return "".join(_parts(name)[-1:])


# Secrets by how they look


def _named_values(text: str) -> Iterator[Hit]:
    """The value in `password=X`, `"token": "X"`, `--api-key X` or `Bearer X`, and a private key."""
    key = text.find("PRIVATE KEY-----")
    if key >= 0:
        yield key + len("PRIVATE KEY"), len(text), HIDDEN
    position = 0
    for start, name in _runs(text, "_-"):
        if start < position or not (name == "Bearer" or _names_secret(name)):
            continue
        first = start + len(name)
        following = text[first : first + 16].replace("b'", " '")  # a repr of bytes
        sign = following[: len(following) - len(following.lstrip(" =:,\\" + _QUOTES))]
        first += len(sign)
        is_whole = sign.endswith(tuple(_QUOTES)) or name.lower().endswith(_HEADERS)
        end = _end(text, first, _QUOTES + ("\n" if is_whole else " \t\r\n"))
        value = text[first:end].rstrip("\\" if is_whole else ".,;:]}\\")
        value = value if value == HIDDEN or is_whole else value.rstrip(")")
        is_secret = _is_credential(name, sign, value) and not text.endswith("/", 0, start)
        if is_secret:
            yield first, first + len(value), HIDDEN
        # A harmless value may hold another pair, but a long one is not read again and again.
        position = end if is_secret else end - _MAX_REREAD


def _names_secret(name: str) -> bool:
    last = _last_part(name)
    return last.endswith((*_PASSWORDS, *_TOKENS)) or last in _AMBIGUOUS or name.endswith("Key")


def _is_credential(name: str, sign: str, value: str) -> bool:
    """`pad_token=<pad>`, `key=layer.0.bias` and `forward pass: ...` are common, and harmless."""
    is_masked = value[:1] == "$" and value[1:].isidentifier()
    if not value or '""' in sign or is_masked or value.lower() in _SWITCHES or _is_path(value):
        return False
    if "=" not in sign and ":" not in sign:  # but not the next flag, or the rest of a sentence
        is_other = value[0] == "-" or (value.isalpha() and len(value) <= 4)
        return name.startswith(("--", "Bearer")) and not is_other
    if "".join(_parts(name)).endswith(_PASSWORDS) or name.startswith("--"):
        return True
    last = _last_part(name)
    if sign == ": " and name.isalpha():
        return last.endswith(_TOKENS) and not _is_harmless(value)
    is_clear = (name.isupper() or last.endswith((*_TOKENS, "pass", "pwd"))) and not value.isdigit()
    return value[0] not in "<[" and (is_clear or not _is_harmless(value))


def _end(text: str, start: int, stops: str) -> int:
    return next((at for at in range(start, len(text)) if text[at] in stops), len(text))


def _random_tokens(text: str) -> Iterator[Hit]:
    for start, word in _runs(text, "_-+/.~"):
        word = word.rstrip(".")
        if len(word) < _SHORTEST_RANDOM or text.endswith(("sha256:", "commit ", "$"), 0, start):
            continue
        if _is_base64(word) or ("/" not in word and _is_random(word)):
            yield start, start + len(word), HIDDEN


def _is_random(word: str) -> bool:
    if word.startswith(("_Z", "0x")):  # a C++ symbol, an address
        return False
    return _is_scrambled(word) or any(
        (len(piece) >= 16 and word.startswith(_ISSUERS))
        or (len(piece) >= 32 and not piece.isdigit() and not piece.strip(_DIGITS + "abcdef"))
        or (len(piece) >= _SHORTEST_RANDOM and _is_choppy(piece))
        for _, piece in _runs(word, "")
    )


def _is_scrambled(word: str) -> bool:
    """Like base64, whose signs cut it into pieces. Names have short pieces, or a single case."""
    joined = "".join(piece for _, piece in _runs(word, "") if len(piece) >= 6)
    has_both_cases = joined not in (joined.lower(), joined.upper())
    return len(joined) >= _SHORTEST_RANDOM and has_both_cases and _is_choppy(joined)


def _is_choppy(piece: str) -> bool:
    """Whether digits and cases change more often than they do between a name's words."""
    kinds = piece.encode().translate(_KINDS)
    changes = sum(kinds.count(pair) for pair in (b"aA", b"a0", b"A0", b"0a", b"0A", b"AAa"))
    return changes * 4 > len(piece) and not (b"A" in kinds and _has_words(piece))


def _has_words(piece: str) -> bool:
    """As `cudaDeviceGetByPCIBusId` has, however choppy it is."""
    runs = "".join(char if char.islower() else " " for char in piece).split()
    spoken = [run for run in runs if len(run) >= 3 and 5 * sum(map(run.count, "aeiou")) >= len(run)]
    return 3 * len("".join(spoken)) > len(piece)


_KINDS = bytes.maketrans(_ALPHANUMERIC.encode(), b"a" * 26 + b"A" * 26 + b"0" * 10)
_SIEVES: dict[str, bytes] = {}


def _runs(text: str, signs: str) -> Iterator[tuple[int, str]]:
    """Each stretch of ASCII letters, digits and `signs`, with its position."""
    if signs not in _SIEVES:
        kept = (_ALPHANUMERIC + signs).encode()
        _SIEVES[signs] = bytes(byte if byte in kept else ord(" ") for byte in range(256))
    position = 0
    for run in text.encode("ascii", "replace").translate(_SIEVES[signs]).decode().split(" "):
        if run:
            yield position, run
        position += len(run) + 1

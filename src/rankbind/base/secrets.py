"""The one filter for secrets, for all that rankbind prints, stores or sends. Pure.

A secret is known by where it comes from or by how it looks. Any variable's value is taken for one
unless it is plainly harmless, and is shown as `$NAME`. Anything shaped like a credential is shown
as `(hidden)`. A name missing from a list below therefore hides too much, not too little.

Watched ranks load this file by its path, so it must run on Python 3.8 and import nothing: not
this package, and not `re`, which the script could notice and which would slow every start.
"""

from __future__ import annotations

TYPE_CHECKING = False

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    Span = tuple[int, int]
    # Its text, its marker, and whether it is surely one or just not plainly harmless.
    Secret = tuple[str, str, bool]

HIDDEN = "(hidden)"


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# What a name may end in. The last group also has everyday meanings, as in "forward pass".
_PASSWORDS = _words("password passwd passphrase secret apikey accesskey secretkey privatekey")
_TOKENS = _words("token cred creds credential credentials jwt authorization cookie")
_AMBIGUOUS = _words("key pass pwd pw auth sig signature pat")
_IN_QUERIES = _words("code session sessionid sid")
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
_QUOTES = "\"'`"
_SHORTEST = 8  # hiding a shorter value wherever it stands would garble ordinary words
_SHORTEST_RANDOM = 20
_MAX_PASSES = 8
_MAX_REREAD = 200
_last: tuple[dict[str, str], list[Secret]] = {}, []


def mask(text: str, environ: Mapping[str, str]) -> str:
    """`text` without secrets. Masking it again changes nothing. Mask first, then shorten."""
    known = _known_secrets(environ)
    # Hiding one thing can lay bare the edge of another, so repeat until nothing is found.
    for _ in range(_MAX_PASSES):
        found = [*_occurrences(text, known), *((*span, HIDDEN) for span in _shapes(text))]
        if not found:
            return text
        text = _replace(text, found)
    return HIDDEN


def mask_variable(name: str, environ: Mapping[str, str]) -> str:
    """The value of a variable that is shown on purpose, with any secret in it hidden."""
    if _is_named_secret(name, environ[name]):
        return HIDDEN
    return mask(environ[name], {**environ, name: ""})


def _replace(text: str, found: list[tuple[int, int, str]]) -> str:
    parts, position = [], 0
    for start, end, marker in sorted(found, key=lambda hit: (hit[0], -hit[1], hit[2])):
        if start >= position:
            parts += [text[position:start], marker]
        position = max(position, end)
    return "".join(parts) + text[position:]


# Secrets by where they come from


def _known_secrets(environ: Mapping[str, str]) -> list[Secret]:
    """A table is masked cell by cell, so the last answer is kept while the variables stay."""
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
            inner = [value[start:end].split(":")[-1] for start, end in _credentials(value)]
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


def _occurrences(text: str, known: list[Secret]) -> Iterator[tuple[int, int, str]]:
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
        word.endswith((*_PASSWORDS, *_TOKENS, "key", "pass", "pwd")) or word in _AMBIGUOUS
        for word in _parts(name)
    )


def _describes_job(name: str) -> bool:
    return name.partition("_")[0] in _SETTINGS or _last_part(name) in _DESCRIPTIONS


def _is_harmless(value: str) -> bool:
    """Short, a word, numbers, a path, or a name such as `node1.example.org` or `org/model-7B`."""
    if len(value) < _SHORTEST or _is_word(value) or _is_path(value):
        return True
    if not value.strip(_DIGITS + " .,:-+ex()[]"):
        return True
    if value.strip(_ALPHANUMERIC + "._-/:,[]") or _is_random(value):
        return False
    if "/" in value:  # a web address with a path may be a webhook, which is its own key
        is_page = value.startswith("http") and value.count("/") > 3
        return not is_page and not value.rpartition("/")[2].isdigit()
    return "." in value and value.rpartition(".")[2].partition(":")[0].isalpha()


def _is_word(value: str) -> bool:
    return len(value) <= 12 and value.isalpha() and (value[1:].islower() or value.isupper())


def _is_path(value: str) -> bool:
    """One in 64 keys in base64 also begins with a slash."""
    is_key = not value.strip(_ALPHANUMERIC + "+/=") and _is_scrambled(value)
    return value.startswith(("/", "./", "../", "~/")) and not is_key


def _parts(name: str) -> list[str]:
    return [word.rstrip(_DIGITS) for _, word in _runs(name.lower(), "") if not word.isdigit()]


def _last_part(name: str) -> str:
    return "".join(_parts(name)[-1:])


# Secrets by how they look


def _shapes(text: str) -> Iterator[Span]:
    yield from _credentials(text)
    yield from _private_keys(text)
    yield from _random_tokens(text)


def _credentials(text: str) -> Iterator[Span]:
    for start, end in (*_logins(text), *_named_values(text)):
        value = text[start:end]
        is_marker = value == HIDDEN or (value[:1] == "$" and value[1:].isidentifier())
        if value and not is_marker:
            yield start, end


def _logins(text: str) -> Iterator[Span]:
    """`https://LOGIN@host`, and `USER:PASSWORD@host` without a scheme."""
    if "@" not in text:
        return
    for start, word in _runs(text, "!#$%&()*+,-./:;=?@^_~|"):
        for number, part in enumerate(word.split("://")):
            login, _, host = part.rpartition("@")
            authority = login.partition("/")[0].partition("?")[0]
            user, colon, password = authority.partition(":")
            if number and login == authority:
                yield start, start + len(login)
            elif number and "@" in authority:  # the last @ belongs to the path
                yield start, start + authority.rindex("@")
            elif number and colon and not password.isdigit():  # a password with a slash, no port
                yield start, start + len(login)
            elif password and login == authority and host and not host.startswith("sha256:"):
                yield start + len(user) + 1, start + len(login)
            start += len(part) + len("://")


def _named_values(text: str) -> Iterator[Span]:
    """The value in `password=X`, `?sig=X`, `"token": "X"`, `--api-key X` or `Bearer X`."""
    position = 0
    for start, name in _runs(text, "_-"):
        in_query = text[start - 1 : start] in ("?", "&")
        if start < position or not (kind := _kind(name, in_query)):
            continue
        sign, quote, first = _separator(text, start + len(name))
        is_spaced = (name.startswith("--") or name == "Bearer") and sign in (" ", ", ")
        is_file = sign == ": " and text.endswith("/", 0, start)  # `/etc/passwd: no such file`
        if is_file or not (is_spaced or sign.strip() in ("=", ":")):
            continue
        if quote:
            end = _end(text, first, quote + "\n")
        elif name.lower().endswith(_HEADERS):
            end = _end(text, first, _QUOTES + "\n")
        else:
            end = _end(text, first, " \t\r\n" + _QUOTES + ("&" if in_query else ""))
        value = text[first:end].rstrip("\\" if quote else ".,;:)]}\\")
        if not value or value.lower() in _SWITCHES or _is_path(value) or value == HIDDEN[:-1]:
            is_secret = False
        elif is_spaced:  # but not the next flag, or the rest of a sentence about this one
            is_secret = value[0] != "-" and not (value.isalpha() and len(value) <= 4)
        else:
            is_secret = name.startswith("--") or in_query or _is_credential(name, kind, sign, value)
        if is_secret:
            yield first, first + len(value)
        # A harmless value may hold another pair, but a long one is not read again and again.
        position = end if is_secret else end - _MAX_REREAD


def _kind(name: str, in_query: bool) -> tuple[str, ...]:
    """The list that the name's end is in; empty if it suggests no secret."""
    parts = _parts(name)
    last = "".join(parts[-1:])
    if last.endswith(_PASSWORDS) or (last == "key" and "".join(parts).endswith(_PASSWORDS)):
        return _PASSWORDS
    if last.endswith(_TOKENS) or name == "Bearer" or (in_query and last in _IN_QUERIES):
        return _TOKENS
    return _AMBIGUOUS if last in _AMBIGUOUS or name.endswith("Key") else ()


def _separator(text: str, start: int) -> tuple[str, str, int]:
    """What follows a name and its quote: the sign, the value's quote, and the value's position."""
    following = text[start : start + 16]
    rest = following.lstrip("\\" + _QUOTES)
    value = rest.lstrip(" =:,")
    sign, position = rest[: len(rest) - len(value)], start + len(following) - len(value)
    prefix = value[:1] in ("b", "\\")  # bytes, or JSON within JSON
    quote = value[prefix : prefix + 1]
    return (
        (sign, quote, position + prefix + 1) if quote and quote in _QUOTES else (sign, "", position)
    )


def _is_credential(name: str, kind: tuple[str, ...], sign: str, value: str) -> bool:
    """`pad_token=<pad>`, `key=layer.0.bias` and `forward pass: ...` are the field's daily bread."""
    is_prose = sign == ": " and name.isalpha()
    if kind is _PASSWORDS or (name.isupper() and not is_prose):
        return True
    if value[0] in "<[" or (value.isdigit() and len(value) < _SHORTEST):
        return False
    if kind is _TOKENS:
        return not (is_prose and _is_harmless(value))
    return not is_prose and (_last_part(name) in ("pass", "pwd") or not _is_harmless(value))


def _end(text: str, start: int, stops: str) -> int:
    end = start
    while end < len(text) and text[end] not in stops:
        end += 1
    return end


def _private_keys(text: str) -> Iterator[Span]:
    position = 0
    for part in text.split("-----BEGIN "):
        title, found, rest = part.partition("PRIVATE KEY-----")
        body = rest.partition("-----END")[0]
        if position and found and body not in ("", HIDDEN):
            start = position + len(title) + len(found)
            yield start, start + len(body)
        position += len(part) + len("-----BEGIN ")


def _random_tokens(text: str) -> Iterator[Span]:
    for start, word in _runs(text, "_-+/.~"):
        if len(word) < _SHORTEST_RANDOM:
            continue
        is_url = word.startswith("//")
        is_base64 = not word.strip(_ALPHANUMERIC + "+/.") and "." not in word.rstrip(".")
        if "/" not in word or (is_base64 and not is_url and _is_scrambled(word)):
            if _is_random(word) and not text.endswith(("sha256:", "commit ", "$"), 0, start):
                yield start, start + len(word.rstrip("."))
        elif is_url:  # a webhook's path is its key; a hash in a path is a revision
            for offset, part in _runs(word, "_-"):
                if _is_random(part) and part.strip(_DIGITS + "abcdef"):
                    yield start + offset, start + offset + len(part)


def _is_random(word: str) -> bool:
    if word.startswith(("_Z", "0x")):  # a C++ symbol, an address
        return False
    pieces = [piece for _, piece in _runs(word, "")]
    if word.startswith(_ISSUERS) and any(len(p) >= 12 and not _is_prose(p) for p in pieces):
        return True
    if any(len(p) >= 32 and not p.isdigit() and not p.strip(_DIGITS + "abcdef") for p in pieces):
        return True
    return _is_scrambled(word) or any(
        len(piece) >= _SHORTEST_RANDOM and _is_choppy(piece) for piece in pieces
    )


def _is_prose(piece: str) -> bool:
    return len(piece) < _SHORTEST_RANDOM and piece.isalpha() and not piece.isupper()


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

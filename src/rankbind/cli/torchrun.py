"""The flags of torchrun and torch.distributed.launch, turned into ours."""

from __future__ import annotations

import os

from .. import flags as option_table
from ..base import values
from ..base.errors import RankbindError, UsageError
from ..base.hints import Callable, Iterable, Iterator, Mapping
from ..base.options import Options
from ..base.text import shown, whole_number
from ..flags import OPTIONS

Translation = Callable[[str], dict[str, str]]  # from one of torchrun's values to our flags

# Ours have the same names and meanings.
_SAME = (
    "nnodes", "node-rank", "master-addr", "master-port", "standalone", "rdzv-endpoint", "rdzv-id",
    "max-restarts", "module", "no-python", "virtual-local-rank", "shutdown-timeout", "role",
    "log-dir", "redirects", "tee", "local-ranks-filter", "log-line-prefix-template",
)  # fmt: skip
_SHORT = {"-m": "module", "-r": "redirects", "-t": "tee"}
_SWITCHES = ("standalone", "module", "no-python", "virtual-local-rank", "run-path", "use-env")
_IGNORED = ("use-env", "local-addr", "monitor-interval", "start-method", "signals-to-handle")
_MAY_BE_EMPTY = ("rdzv-endpoint", "log-dir", "local-ranks-filter")
_STATIC = ("node-rank", "master-addr", "master-port")
_DEVICE_COUNTS = ("xpu", "hpu")
_KEEP_TORCHRUN = (
    "keep torchrun, and bind its workers: torchrun [its flags] -m rankbind run train.py"
)


def _per_node(text: str) -> dict[str, str]:
    if values.word(text) in _DEVICE_COUNTS:
        return {"nproc-per-node": text, "per-node": "gpu", "device": text}
    OPTIONS["per-node"].parse(text)
    return {"nproc-per-node": text, "per-node": text}


def _numa_binding(text: str) -> dict[str, str]:
    return {"policy": values.choice(("node", "socket", "exclusive", "core-complex"), {})(text)}


def _backend(text: str) -> dict[str, str]:
    if text not in ("static", "c10d"):
        raise RankbindError(
            "rankbind has its own rendezvous, and accepts only static or c10d",
            f"use c10d with one of the job's nodes as the endpoint, or {_KEEP_TORCHRUN}",
        )
    return {"rdzv-backend": text}


def _rendezvous_settings(text: str) -> dict[str, str]:
    """Like torchrun, ignore the keys that are not needed."""
    pairs = [part.partition("=") for part in text.split(",") if text.strip()]
    settings = {key.strip(): value.strip() for key, _, value in pairs}
    if not all(settings) or not all(settings.values()):
        raise RankbindError("expected KEY=VALUE,KEY=VALUE")
    if settings.get("store_type", "tcp").lower() != "tcp":
        raise RankbindError("rankbind's nodes meet over TCP only", _KEEP_TORCHRUN)
    waits = [settings[key] for key in ("timeout", "join_timeout") if key in settings]
    return {"rdzv-timeout": max(waits, key=values.seconds)} if waits else {}


def _exit_barrier(text: str) -> dict[str, str]:
    """No effect: torchrun's agents wait for the one with the store, but here rank 0 holds it."""
    values.seconds_or_zero(text)
    return {}


def _refused(why: str, fix: str = _KEEP_TORCHRUN, unless: str | None = None) -> Translation:
    def translate(text: str) -> dict[str, str]:
        if text != unless:
            raise RankbindError(why, fix)
        return {}

    return translate


_NO_FILTERS = _refused(
    "rankbind writes no filtered copies of the logs", "grep the files of --log-dir", unless=""
)
_TRANSLATED: dict[str, Translation] = {
    **dict.fromkeys(_IGNORED, lambda _: {}),
    "nproc-per-node": _per_node,
    "numa-binding": _numa_binding,
    "rdzv-backend": _backend,
    "rdzv-conf": _rendezvous_settings,
    "run-path": lambda _: {"run-path": "1"},
    "exit-barrier-timeout": _exit_barrier,
    "print-completion": _refused(
        "that script would complete torchrun's command line, not rankbind's",
        "run `rankbind completion bash`, or zsh or fish",
    ),
    "event-log-handler": _refused("rankbind does not send torchrun's events", unless="null"),
    "logs-specs": _refused("rankbind does not load torchrun's log plugins", unless="default"),
    "duplicate-stdout-filters": _NO_FILTERS,
    "duplicate-stderr-filters": _NO_FILTERS,
}


def _full_name(spelled: str) -> str | None:
    """Like torchrun, accept an abbreviation that fits only one flag, such as `--nnode`."""
    if not spelled.startswith("--"):
        return _SHORT.get(spelled)
    name = spelled[2:].replace("_", "-")
    if name in OPTIONS:
        return None  # one of ours that this command does not have
    fitting = [known for known in (*_SAME, *_TRANSLATED) if known.startswith(name)]
    return fitting[0] if len(fitting) == 1 else None


def take(spelled: str, value: str | None, words: Iterator[str], flags: dict[str, str]) -> bool:
    """Add a flag's meaning to `flags`, with its value from `words`. False if it is unknown."""
    if spelled[:2] in ("-r", "-t") and spelled[2:3].isdigit() and value is None:
        spelled, value = spelled[:2], spelled[2:]
    name = _full_name(spelled)
    if name is None:
        return False
    if name in _SWITCHES and value is not None:
        raise UsageError(f"{spelled} takes no value")
    if value is None:
        value = "1" if name in _SWITCHES else next(words, "--")
        if value.startswith("--"):
            raise UsageError(f"{spelled} needs a value")
    try:
        flags |= _TRANSLATED[name](value) if name in _TRANSLATED else {name: value}
    except RankbindError as error:
        raise UsageError(f"{shown(spelled, value)}: {error.message}", error.fix) from None
    return True


def read(
    names: Iterable[str], flags: dict[str, str], words: list[str]
) -> tuple[Options, list[str]]:
    """The options and the command. Where the line was torchrun's, so are the defaults."""
    has_nproc, has_run_path = "nproc-per-node" in flags, "run-path" in flags
    reconcile(flags, os.environ)
    options = option_table.read(names, os.environ, flags)
    if has_nproc:
        options = options._replace(sources=(*options.sources, ("per_node", "--nproc-per-node")))
    if words and (has_nproc or has_run_path):
        words = _with_interpreter(words, options)
    return options, words


def reconcile(flags: dict[str, str], environ: Mapping[str, str]) -> None:
    """Apply what depends on several flags. Afterwards `flags` holds only ours."""
    is_torchruns_line = flags.pop("nproc-per-node", None) is not None
    for name in _MAY_BE_EMPTY:
        if flags.get(name) == "":
            del flags[name]
    if ":" in flags.get("nnodes", ""):
        flags["nnodes"] = _fixed_count(flags["nnodes"])
    if flags.get("master-port") == "0" and is_torchruns_line:
        del flags["master-port"]
    if flags.pop("run-path", None):
        flags.pop("no-python", None)
        flags.pop("module", None)
    if wait := flags.pop("rdzv-timeout", None):
        flags.setdefault("timeout", wait)
    timeout = environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT")
    if timeout and is_torchruns_line and not environ.get(OPTIONS["shutdown-timeout"].variable):
        flags.setdefault("shutdown-timeout", timeout)
    if flags.pop("rdzv-backend", None) == "c10d" and "rdzv-endpoint" in flags:
        # torchrun ignores them then, so many scripts give every node the same number.
        for name in _STATIC:
            flags.pop(name, None)
    if flags.get("standalone") == "1":
        for name in (*_STATIC, "rdzv-endpoint"):
            flags.pop(name, None)


def _with_interpreter(words: list[str], options: Options) -> list[str]:
    """Like torchrun, run any file with Python, unless it is a program that can be executed."""
    script = words[0]
    if options.module or options.no_python or script.endswith(".py") or not os.path.isfile(script):
        return words
    if "/" in script and os.access(script, os.X_OK):
        return words
    from shutil import which

    from ..startup.command_line import interpreter

    return words if which(script) else [interpreter(options, os.environ), *words]


def _fixed_count(text: str) -> str:
    least, _, most = text.partition(":")
    low, high = whole_number(least), whole_number(most)
    if low is None or high is None or not 0 < low <= high:
        raise UsageError(f"{shown('--nnodes', text)}: expected a number of nodes")
    if low != high:
        raise UsageError(
            f"{shown('--nnodes', text)}: rankbind starts jobs of a fixed size, not elastic ones",
            f"give one number, or {_KEEP_TORCHRUN}",
        )
    return least

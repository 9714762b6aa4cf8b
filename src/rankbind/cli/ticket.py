"""`rankbind ticket`: all that somebody else needs to understand a launch, and no secret."""

from __future__ import annotations

import io
import json
import os
import platform
import sys
from contextlib import redirect_stdout, suppress
from importlib import metadata

from .. import __version__
from ..base import secrets
from ..base.errors import RankbindError
from ..base.hints import Any, Callable, Mapping, Sequence, T
from ..base.options import Options
from ..base.text import printable
from ..launchers import rows
from ..machine import snapshot
from ..machine.load import load
from ..machine.vendors import MASKS
from ..process import inherited
from . import check, env

_PACKAGES = (
    "torch", "lightning", "pytorch-lightning", "accelerate", "transformers", "deepspeed", "jax",
    "mpi4py", "py-spy",
)  # fmt: skip
# Only these variables are shown: a list of what to leave out would miss the next service's key.
_NAMES = {*MASKS, *rows.of_all("markers"), *rows.of_all("step"), "CUDA_DEVICE_ORDER", "PYTHON_EXEC"}
_NAMES |= {"MASTER_ADDR", "MASTER_PORT", "LOCAL_WORLD_SIZE", "LOADEDMODULES"}
_PREFIXES = ("RANKBIND_", "NCCL_", "TORCH_NCCL_", "GLOO_", "OMP_", "GOMP_", "KMP_", "PET_")
_STRUCTURED = ("CLUSTER_SPEC", "PET_RDZV_CONF", "RANKBIND_ENGINE_ARGS")  # these may hold anything


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    report = check.gather(options)
    if report is None:
        return 0
    environ = {**os.environ, "token": options.token}  # which may have come by its flag
    versions, variables = _versions(), _variables(environ)
    if options.json:
        ticket = {
            "versions": versions,
            "env": _masked(_or_error(lambda: env.as_json(options)), environ),
            "variables": variables,
            **_masked(check.as_json(report), environ),
            "snapshot": _or_error(lambda: json.loads(_snapshot())),
        }
        print(json.dumps(ticket))
        return 0
    with redirect_stdout(io.StringIO()) as checked:
        check.show(report)
    sections = {
        "Versions": "\n".join(f"{name:<17} {text}" for name, text in versions.items()),
        "rankbind env": _masked(_or_error(lambda: env.as_text(options)), environ),
        "Variables": "\n".join(printable(f"{name}={text}") for name, text in variables.items()),
        "rankbind check": _masked(checked.getvalue().rstrip(), environ),
        "rankbind snapshot": _or_error(_snapshot),
    }
    print("\n\n".join(f"## {title}\n{text or 'none'}" for title, text in sections.items()))
    return 0


def _snapshot() -> str:
    """It is not masked, as it holds no variable and must stay readable by `plan`."""
    return snapshot.dump(load(None, details=True))


def _variables(environ: Mapping[str, str]) -> dict[str, str]:
    names = sorted(name for name in environ if name in _NAMES or name.startswith(_PREFIXES))
    return {
        name: secrets.HIDDEN if name in _STRUCTURED else secrets.mask_variable(name, environ)
        for name in names
        if name != inherited.VARIABLE
    }


def _masked(data: Any, environ: Mapping[str, str]) -> Any:
    """Hide the secrets in every string of a JSON value."""
    if isinstance(data, dict):
        return {key: _masked(value, environ) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_masked(item, environ) for item in data]
    return secrets.mask(data, environ, is_ours=True) if isinstance(data, str) else data


def _or_error(section: Callable[[], T]) -> T | str:
    """A ticket is for when things go wrong, so one section's failure must not lose the rest."""
    try:
        return section()
    except RankbindError as error:
        return printable(f"error: {error}")


def _versions() -> dict[str, str]:
    system = os.uname()
    versions = {
        "rankbind": __version__,
        "python": f"{platform.python_version()} ({sys.executable})",
        "kernel": f"{system.sysname} {system.release} {system.machine}",
    }
    with suppress(OSError):
        versions["distribution"] = platform.freedesktop_os_release().get("PRETTY_NAME", "")
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {name: printable(text) for name, text in versions.items()}

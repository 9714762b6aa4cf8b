"""Container runtimes that start a program without our variables, unless they are passed by name."""

from __future__ import annotations

import os

from ..base.hints import Mapping, Sequence
from .programs import Program, is_python

PREFIXES = ("APPTAINERENV_", "SINGULARITYENV_")
_PROGRAMS = ("apptainer", "singularity")
_CLEANING = ("cleanenv", "containall", "compat", "oci")
_WITH_VALUE = ("-B", "--bind", "--mount", "--env", "--env-file", "--overlay", "--pwd", "--home")


def is_named(words: Sequence[str]) -> bool:
    return any(program in word for word in words for program in _PROGRAMS)


def cleans_environment(programs: Sequence[Program], environ: Mapping[str, str]) -> bool:
    """Whether one of these programs is a container that drops our variables, or runs in one.

    Other containers get no prefixed variables, because those would override what a script sets
    later.
    """
    settings = [f"{name}_{flag}".upper() for name in _PROGRAMS for flag in _CLEANING]
    if any(name in environ for name in settings):
        return True
    return any(_cleans((*program.wrappers, *program.words)) for program in programs)


def _cleans(words: Sequence[str]) -> bool:
    names = [os.path.basename(word) for word in words]
    start = next((n for n, name in enumerate(names) if name in _PROGRAMS), len(words))
    for before, word in zip(words[start:], words[start + 1 :], strict=False):
        if before in _WITH_VALUE:
            continue
        if is_python(word) or word.endswith((".sif", ".py")):
            break
        is_short = word.startswith("-") and word[1:].isalpha()
        if word.removeprefix("--").removesuffix("=true") in _CLEANING or (
            is_short and ("e" in word or "C" in word)
        ):
            return True
        if word.startswith("$"):
            return True  # flags that only the shell knows
    return False

"""Whether Open MPI bound a rank by default or on request. Only a proven default is replaced."""

from __future__ import annotations

import os

from ..base import files, procfs
from ..base.hints import Iterator, Mapping

# What a flag or an MCA parameter is about, by the end of its name without dashes.
_BIND = ("bindto", "bindingpolicy")
_MAP = ("mapby", "mappingpolicy", "rmapspprpattern")
_OTHER = (
    "rankfile", "rankfilepath", "cpuset", "cpulist", "slotlist", "cpusperproc", "cpusperrank",
    "bindtocore", "bindtosocket", "npersocket", "bycore",
)  # fmt: skip
_UNREADABLE = ("tune", "app", "am", "rf")  # flags that name a file of further settings
_BINDERS = ("taskset", "numactl", "hwloc-bind", "likwid-pin")
_NODE_LEVEL = ("node", "slot", "bynode", "byslot")


def intent(environ: Mapping[str, str], daemon: int) -> str:
    """One of "asked", "default" and "unknown", or "ask-pmix" where only PMIx can tell."""
    if os.path.basename(environ.get("OMPI_COMMAND", "")) in _BINDERS:
        return "asked"
    if not daemon:
        return "unknown"
    settings = [(name, value) for name, value in environ.items() if "_MCA_" in name]
    command = procfs.command(daemon)
    if "OMPI_COMMAND" not in environ and any(os.path.basename(w) in _BINDERS for w in command):
        return "asked"  # prterun does not name its program
    if "OMPI_MCA_orte_launch" not in environ:  # version 5 keeps its flags out of the environment
        if procfs.name(daemon) in ("prted", "prte") or not command:
            return "ask-pmix"
        settings += _flags(command, environ.get("OMPI_COMMAND", ""))
    return _judge([*settings, *_files(environ, daemon)])


def intent_from_pmix(bind_to: str | None, map_by: str | None, cores: int) -> str:
    """`cores` counts the rank's own."""
    if not bind_to or not map_by or bind_to.upper().startswith("NONE"):
        return "unknown"
    if bind_to.upper().startswith("CORE") and cores > 1:
        return "asked"  # a remote daemon reports PE=N as its default; only the mask shows it
    by_core = map_by.upper().startswith("BYCORE") and "PE=" not in map_by.upper()
    default = "IF-SUPPORTED" in bind_to.upper() and (by_core or not _maps_cpus(map_by))
    return "default" if default else "asked"


def _maps_cpus(policy: str) -> bool:
    """`--map-by node` and `ppr:4:node` only say which host; `numa` or `PE=4` ask for CPUs."""
    words = policy.lower().split(":")
    level = next((word for word in words if word != "ppr" and not word.isdigit()), "")
    return level not in _NODE_LEVEL or any(word.startswith(("pe=", "pe-list")) for word in words)


def _judge(settings: list[tuple[str, str]]) -> str:
    choice = "default"
    for name, value in settings:
        key = name.lower().replace("-", "").replace("_", "")
        if key.endswith(_BIND):
            return "unknown" if value.lower().startswith("none") else "asked"
        if key.endswith(_OTHER) or key in _UNREADABLE or (key.endswith(_MAP) and _maps_cpus(value)):
            choice = "asked"
    return choice


def _flags(command: list[str], program: str) -> Iterator[tuple[str, str]]:
    for word, following in zip(command[1:], [*command[2:], ""], strict=False):
        if os.path.basename(word) == os.path.basename(program) and ":" not in command:
            return  # the rest belongs to the program
        name, equals, value = word.partition("=")
        if name.startswith("-") or "_" in name:
            yield name, value if equals else following


def _files(environ: Mapping[str, str], daemon: int) -> Iterator[tuple[str, str]]:
    home = environ.get("HOME", "")
    prefix = os.path.dirname(os.path.dirname(procfs.executable(daemon)))
    system = "/etc/openmpi" if prefix == "/usr" else f"{prefix}/etc"
    paths = [f"{home}/.openmpi/mca-params.conf", f"{home}/.prte/mca-params.conf"]
    for path in [*paths, f"{system}/openmpi-mca-params.conf", f"{system}/prte-mca-params.conf"]:
        for name, value in files.table(files.read(path), "=").items():
            if value and not name.startswith("#"):
                yield name, value

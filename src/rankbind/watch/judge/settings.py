"""The rule for a setting that is meant for debugging, and slows every step."""

from __future__ import annotations

from ...findings.catalogue import Finding
from ..evidence import Evidence
from ..hook.facts import ANOMALY_DETECTION, TRACEMALLOC, Setting
from .job import Job
from .wording import about, at

_LEAST_SHARE = 0.2  # of the time; a setting that is on for a few steps costs little
_OTHER_CAUSES = 0.3  # loading, pauses and compiling are reported instead if they take this share
_TRUE = ("1", "true", "yes", "y", "on")
_ONE_AT_A_TIME = "makes the host wait for every kernel, so the GPU idles between kernels"

# For each setting: the values that slow a job, and what they do. The costliest comes first.
_EFFECTS = {
    "TORCH_CUDA_SANITIZER": (_TRUE, "checks every kernel for races, in Python"),
    "PYTORCH_NO_CUDA_MEMORY_CACHING": (
        _TRUE,
        "sends every tensor's allocation to the driver, which waits for the GPU",
    ),
    ANOMALY_DETECTION: (
        ("",),
        "records a stack for every operation, and checks every gradient for NaN",
    ),
    "CUDA_LAUNCH_BLOCKING": (("1",), _ONE_AT_A_TIME),
    "HIP_LAUNCH_BLOCKING": (("1",), _ONE_AT_A_TIME),
    "AMD_SERIALIZE_KERNEL": (("1", "2", "3"), _ONE_AT_A_TIME),
    "TORCH_DISTRIBUTED_DEBUG": (
        ("detail",),
        "makes the ranks meet and compare their arguments before every collective",
    ),
    TRACEMALLOC: (("",), "records a stack for every Python object"),
    "TORCH_NCCL_NAN_CHECK": (_TRUE, "checks the input of every collective for NaN"),
    "NCCL_DEBUG_SUBSYS": (("all", "coll"), "makes NCCL log every collective"),
}
# These cost so little that any other cause of a slow job is said first.
_MILD = ("TORCH_NCCL_NAN_CHECK", "NCCL_DEBUG_SUBSYS")
_FIXES = {
    ANOMALY_DETECTION: (
        "remove set_detect_anomaly(True), `with detect_anomaly()` or detect_anomaly=True"
    ),
    TRACEMALLOC: "remove tracemalloc.start(), or unset PYTHONTRACEMALLOC",
}


def _slowing(rank: Evidence) -> list[Setting]:
    settings = rank.torch_state.settings if rank.torch_state else ()
    on = {one.name: one for one in settings if one.share >= _LEAST_SHARE}
    if "NCCL_DEBUG" not in on or on["NCCL_DEBUG"].value.lower() not in ("info", "trace"):
        on.pop("NCCL_DEBUG_SUBSYS", None)  # it only chooses what those levels log
    return [
        on[name]
        for name, (values, _) in _EFFECTS.items()
        if name in on and set(on[name].value.lower().split(",")) & set(values)
    ]


def _shown(setting: Setting) -> str:
    return f"{setting.name}={setting.value}" if setting.value else setting.name


def _fix(setting: Setting) -> str:
    way = "remove the line that sets" if setting.site else "unset"
    return _FIXES.get(setting.name, f"{way} {setting.name}")


def debug_setting(job: Job) -> Finding | None:
    """A costly setting makes a job look host-bound or transfer-bound, so this rule goes first."""
    is_costly = any(s.name not in _MILD for one in job.timed for s in _slowing(one.rank))
    others = max(sum(map(one.share, ("loader", "paused", "compiling"))) for one in job.timed)
    return any_debug_setting(job) if is_costly and others < _OTHER_CAUSES else None


def any_debug_setting(job: Job) -> Finding | None:
    settings = next(filter(None, (_slowing(one.rank) for one in job.timed)), None)
    if not settings:
        return None
    first = settings[0]
    stack = [first.site] if first.site else []
    what = f"run with {_shown(first)}, which is meant for debugging"
    fix = " and ".join(_fix(one) for one in settings)
    affected = [one for one in job.timed if first.name in (s.name for s in _slowing(one.rank))]
    details = [f"It {_EFFECTS[first.name][1]}."]
    details += [f"It is turned on{at(stack).removeprefix(',')}."] if stack else []
    details += [f"{_shown(s)} is on too, which {_EFFECTS[s.name][1]}." for s in settings[1:]]
    return about("debug-setting", job, affected, what, fix, stack, details)

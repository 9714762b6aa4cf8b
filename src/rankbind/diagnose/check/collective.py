"""`check --collective`: a real all-reduce, in processes that start as `run` would start them."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from functools import partial

from ...base.options import Options
from ...base.text import clip
from ...findings.catalogue import Finding
from ...machine import vendors
from ...startup.apply import apply
from ...startup.command_line import interpreter
from ...startup.model import Spec
from ...startup.steps import Prepared
from ..executing import Execution, ExternalCommand, execute_together
from .notes import Outcome

_NO_TORCH, _ON_CPUS = 77, 78  # the program's exit statuses
_IMPORT_ALLOWANCE = 60.0
_OTHER_PYTHON = "name the job's interpreter with `--python`"
# The job's Python may be older than ours, and need not have rankbind.
_PROGRAM = """
import datetime, importlib, importlib.util, sys
if importlib.util.find_spec("torch") is None:
    sys.exit({no_torch})
import torch
rank, size, kind, index, backend, module = {facts!r}
if module:
    importlib.import_module(module)
planned = kind
if kind is None:  # hardware that rankbind does not know
    found = hasattr(torch, "accelerator") and torch.accelerator.is_available()
    kind = torch.accelerator.current_accelerator().type if found else "cpu"
    backend = torch.distributed.Backend.default_device_backend_map.get(kind) if found else "gloo"
if kind != "cpu" and not getattr(torch, kind).is_available():
    kind, backend = "cpu", "gloo"
device = torch.device(kind)
if kind != "cpu" and index is not None:
    device = torch.device(kind, index % getattr(torch, kind).device_count())
    getattr(torch, kind).set_device(device)
limit = datetime.timedelta(seconds={timeout})
torch.distributed.init_process_group(backend, rank=rank, world_size=size, timeout=limit)
total = torch.tensor([rank + 1], device=device)
torch.distributed.all_reduce(total)
total = total.item()
torch.distributed.destroy_process_group()
if total != size * (size + 1) // 2:
    sys.exit("Error: the sum is %d" % total)
sys.exit(0 if planned in (None, kind) else {on_cpus})
"""


def time_limit(options: Options) -> float:
    return options.timeout + _IMPORT_ALLOWANCE


def all_reduce(prepared: Prepared) -> Outcome:
    options, environ = prepared.options, prepared.seen.environ
    python = interpreter(options, environ)
    if shutil.which(python) is None:
        return _skipped(f"{clip(python)!r} is not a program", _OTHER_PYTHON)
    commands = []
    for spec in prepared.decision.specs:
        words = (python, "-c", _program(spec, options.timeout))
        become_rank = partial(apply, spec._replace(argv=words), options._replace(strict=False))
        commands.append(ExternalCommand(words, before_exec=become_rank))
    runs = execute_together(commands, time_limit(options))
    statuses = {run.status for run in runs}
    if _NO_TORCH in statuses:
        return _skipped("torch is not installed", f"{_OTHER_PYTHON}, in place of {clip(python)}")
    if failed := [run for run in runs if run.status not in (0, _ON_CPUS)]:
        evidence = _failure(failed)
        return Outcome(evidence, Finding("collective-failed", evidence, _fix(environ)))
    if _ON_CPUS in statuses:
        evidence = "the all-reduce ran on CPUs, as this torch cannot use the planned devices"
        fix = f"{_OTHER_PYTHON}, or add `--device cpu`"
        return Outcome("passed on CPUs only", Finding("not-checked", evidence, fix))
    return Outcome("passed")


def _program(spec: Spec, timeout: float) -> str:
    me, vendor = spec.placed.me, vendors.find(spec.placed.vendor)
    index = me.local_rank if me.device_index is None else me.device_index
    kind, backend, module = None, "gloo", ""
    if spec.placed.vendor == "cpu":
        kind = "cpu"
    elif vendor and vendor.torch_device:
        kind, backend, module = vendor.torch_device, vendor.backend, vendor.torch_module
        index = index if vendor.torch_takes_index else None
    facts = (me.rank, me.world_size, kind, index, backend, module)
    return _PROGRAM.format(facts=facts, timeout=timeout, no_torch=_NO_TORCH, on_cpus=_ON_CPUS)


def _skipped(why: str, fix: str) -> Outcome:
    evidence = f"the all-reduce was asked for, but {why}"
    return Outcome(f"skipped, as {why}", Finding("not-checked", evidence, fix))


def _failure(runs: Sequence[Execution]) -> str:
    for run in runs:
        if run.status is not None:
            errors = [line.strip() for line in run.output.splitlines() if "Error" in line]
            said = errors[-1] if errors else run.last_line or f"exit status {run.status}"
            return f"the all-reduce failed: {clip(said, 300)}"
    return "the all-reduce did not finish"


def _fix(environ: Mapping[str, str]) -> str:
    advice = "name the network with --interface, and look at the firewall and at NCCL_DEBUG=INFO"
    # The user's own choice of interface would outrank --interface.
    names = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
    chosen = [f"`{name}`" for name in names if name in environ]
    return f"correct or unset {' and '.join(chosen)}; then {advice}" if chosen else advice

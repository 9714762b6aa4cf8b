"""Checking the planned devices against what the vendor's runtime says.

The calls initialise the runtime, so only a short-lived child makes them. It runs `main`.
"""

from __future__ import annotations

import ctypes
import os
import sys

from ...base import codec
from ...base.errors import RankbindError
from ...base.helpers import helper_command
from ...base.hints import Mapping, Record, Sequence
from ...base.text import clip, count
from ...findings.catalogue import Finding
from ...machine import pci
from ...machine.vendors import Runtime, Vendor
from ..executing import Execution, ExternalCommand, execute_together
from .notes import Outcome

_MARK = "rankbind's answer: "  # a runtime may print lines of its own
_ADDRESS_BYTES = 64


class Expected(Record):
    """What a process with these variables should see."""

    addresses: Mapping[int, str]  # by visible index; empty where the plan does not know
    environ: Mapping[str, str]


class Answer(Record):
    addresses: tuple[str, ...] = ()  # by visible index
    failure: str = ""


def confirm(vendor: Vendor, views: Sequence[Expected], timeout: float) -> list[Outcome]:
    if vendor.runtime is None:
        return [Outcome("not confirmed: rankbind cannot ask these devices' runtime")]
    words = helper_command(__name__, codec.encode(vendor.runtime))
    children = execute_together([ExternalCommand(words, view.environ) for view in views], timeout)
    return [
        _compare(vendor, vendor.runtime.name, view, _answer(child, timeout))
        for view, child in zip(views, children, strict=True)
    ]


def _answer(child: Execution, timeout: float) -> Answer:
    _, answered, rest = child.output.rpartition(_MARK)
    if answered:
        return codec.decode(Answer, rest.partition("\n")[0])
    if child.status is None:
        return Answer(failure=f"no answer within {timeout:g} s")
    ending = f"signal {-child.status}" if child.status < 0 else f"status {child.status}"
    said = f": {clip(child.last_line)}" if child.last_line else ""
    return Answer(failure=f"the process that asked it ended with {ending}{said}")


def _compare(vendor: Vendor, name: str, view: Expected, answer: Answer) -> Outcome:
    if answer.failure:
        return Outcome(f"not confirmed by {name}: {answer.failure}")
    real = [pci.canonical(address) for address in answer.addresses]
    if not all(real):
        return Outcome(f"not confirmed by {name}: it gives no PCI addresses")
    if finding := _contradiction(vendor, name, view, real):
        return Outcome(f"contradicted by {name}", finding)
    if not all(view.addresses.values()):
        order = clip(", ".join(real), 200)
        return Outcome(f"not confirmed: the plan does not know {name}'s order, {order}")
    return Outcome(f"confirmed by {name}")


def _slot(address: str) -> tuple[int, ...]:
    """Without the function, which a runtime may use to number a device's partitions."""
    return pci.sort_key(address)[:3]


def _contradiction(vendor: Vendor, name: str, view: Expected, real: list[str]) -> Finding | None:
    for index, planned in view.addresses.items():
        if index >= len(real):
            devices = count(len(real), "device")
            evidence = f"the plan has a device {index}, but {name} sees {devices}"
            fix = f"list only the devices that work in {vendor.masks[0]}, and tell the site"
            return Finding("wrong-device", evidence, fix)
        if planned and _slot(planned) != _slot(real[index]):
            evidence = f"device {index} was planned as {planned}, but to {name} it is {real[index]}"
            return Finding("wrong-device", evidence, _order_fix(vendor, view.environ))
    return None


def _order_fix(vendor: Vendor, environ: Mapping[str, str]) -> str:
    is_tried = any(f"`{name}={value}`" in vendor.order_fix for name, value in environ.items())
    if vendor.order_fix and not is_tried:
        return vendor.order_fix
    return (
        f"list the devices by UUID in {vendor.masks[0]}, or give each one's NUMA node in the "
        "runtime's order with `--device-numa`"
    )


def main() -> None:
    try:
        answer = Answer(_addresses(codec.decode(Runtime, sys.argv[1])))
    except RankbindError as error:
        answer = Answer(failure=error.message)
    os.write(1, f"\n{_MARK}{codec.encode(answer)}\n".encode())
    os._exit(0)  # the runtime's own clean-up could hang or crash


def _addresses(runtime: Runtime) -> tuple[str, ...]:
    library = _load(runtime.libraries)
    _call(library, f"{runtime.prefix}Init", 0)
    devices = ctypes.c_int()
    _call(library, runtime.count_symbol, ctypes.byref(devices))
    addresses = []
    for index in range(devices.value):
        handle, text = ctypes.c_int(index), ctypes.create_string_buffer(_ADDRESS_BYTES)
        if hasattr(library, f"{runtime.prefix}DeviceGet"):  # otherwise the index is the handle
            _call(library, f"{runtime.prefix}DeviceGet", ctypes.byref(handle), index)
        _call(library, f"{runtime.prefix}DeviceGetPCIBusId", text, _ADDRESS_BYTES, handle)
        addresses.append(text.value.decode(errors="replace"))
    return tuple(addresses)


def _load(names: tuple[str, ...]) -> ctypes.CDLL:
    errors = []
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            errors.append(str(error))
    raise RankbindError(f"its library cannot be loaded ({errors[0]})")


def _call(library: ctypes.CDLL, symbol: str, *arguments: object) -> None:
    if not hasattr(library, symbol):
        raise RankbindError(f"its library lacks {symbol}")
    if status := getattr(library, symbol)(*arguments):
        raise RankbindError(f"{symbol} returned error {status}")

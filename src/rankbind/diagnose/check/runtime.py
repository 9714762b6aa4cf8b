"""Holding the planned devices against what the vendor's runtime says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...base import codec
from ...base.helpers import helper_command
from ...base.records import Record
from ...base.text import clip, count
from ...findings.catalogue import Finding
from ...machine import pci
from ...machine.vendors import Vendor
from ..executing import Execution, ExternalCommand, execute_together
from .runtime_calls import MARK, Answer


class Confirmation(Record):
    text: str
    finding: Finding | None = None


class Expected(Record):
    """What a process with these variables should see."""

    addresses: Mapping[int, str]  # by visible index; empty where the plan does not know
    environ: Mapping[str, str]


def confirm(vendor: Vendor, views: Sequence[Expected], timeout: float) -> list[Confirmation]:
    if vendor.runtime is None:
        return [Confirmation("not confirmed: rankbind cannot ask these devices' runtime")]
    words = helper_command(f"{__name__}_calls", codec.encode(vendor.runtime))
    children = execute_together([ExternalCommand(words, view.environ) for view in views], timeout)
    return [
        _compare(vendor, vendor.runtime.name, view, _answer(child, timeout))
        for view, child in zip(views, children, strict=True)
    ]


def _answer(child: Execution, timeout: float) -> Answer:
    _, answered, rest = child.output.rpartition(MARK)
    if answered:
        return codec.decode(Answer, rest.partition("\n")[0])
    if child.status is None:
        return Answer(failure=f"no answer within {timeout:g} s")
    ending = f"signal {-child.status}" if child.status < 0 else f"status {child.status}"
    said = f": {clip(child.last_line)}" if child.last_line else ""
    return Answer(failure=f"the process that asked it ended with {ending}{said}")


def _compare(vendor: Vendor, name: str, view: Expected, answer: Answer) -> Confirmation:
    if answer.failure:
        return Confirmation(f"not confirmed by {name}: {answer.failure}")
    real = [pci.canonical(address) for address in answer.addresses]
    if not all(real):
        return Confirmation(f"not confirmed by {name}: it gives no PCI addresses")
    if finding := _contradiction(vendor, name, view, real):
        return Confirmation(f"contradicted by {name}", finding)
    if not all(view.addresses.values()):
        order = clip(", ".join(real), 200)
        return Confirmation(f"not confirmed: the plan does not know {name}'s order, {order}")
    return Confirmation(f"confirmed by {name}")


def _slot(address: str) -> tuple[int, ...]:
    """Without the function, which a runtime may use to number a device's partitions."""
    return pci.sort_key(address)[:3]


def _contradiction(vendor: Vendor, name: str, view: Expected, real: list[str]) -> Finding | None:
    for index, planned in view.addresses.items():
        if index >= len(real):
            evidence = (
                f"the plan has a device {index}, but {name} sees {count(len(real), 'device')}"
            )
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

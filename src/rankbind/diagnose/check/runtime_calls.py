"""The calls into a vendor's runtime. They initialise it, so only a short-lived child makes them."""

from __future__ import annotations

import ctypes
import os
import sys

from ...base import codec
from ...base.errors import RankbindError
from ...base.records import Record
from ...machine.vendors import Runtime

MARK = "rankbind's answer: "  # a runtime may print lines of its own
_ADDRESS_BYTES = 64


class Answer(Record):
    addresses: tuple[str, ...] = ()  # by visible index
    failure: str = ""


def main() -> None:
    try:
        answer = Answer(_addresses(codec.decode(Runtime, sys.argv[1])))
    except RankbindError as error:
        answer = Answer(failure=error.message)
    os.write(1, f"\n{MARK}{codec.encode(answer)}\n".encode())
    os._exit(0)  # the runtime's own clean-up could hang or crash


def _addresses(runtime: Runtime) -> tuple[str, ...]:
    library = _load(runtime.libraries)
    _call(library, f"{runtime.prefix}Init", 0)
    count = ctypes.c_int()
    _call(library, runtime.count_symbol, ctypes.byref(count))
    addresses = []
    for index in range(count.value):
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

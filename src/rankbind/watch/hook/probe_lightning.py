"""Lightning reduces what `self.log` was given only later, when no line of the user's is running."""

from __future__ import annotations

from _thread import get_ident

from . import frames, rank
from .hints import Any
from .patching import after_import, wrap

_MAX_METRICS = 1000


def install() -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.trainer.connectors.logger_connector.result", _attach)


def _attach(results: Any) -> None:
    logged_at: dict[tuple[str, str], list[frames.Place]] = {}

    def logging(arguments: tuple[Any, ...], _named: object) -> None:
        key = arguments[0].meta.fx, arguments[0].meta.name
        if rank.current and key not in logged_at and len(logged_at) < _MAX_METRICS:
            logged_at[key] = frames.of_thread(get_ident())

    def reducing(arguments: tuple[Any, ...], _named: object) -> rank.Rank | None:
        key = arguments[0].meta.fx, arguments[0].meta.name
        if rank.current:
            rank.current.requested_at = logged_at.get(key)
        return rank.current

    def reduced(me: rank.Rank, _has_returned: bool) -> None:
        me.requested_at = None

    wrap(results._ResultMetric, "forward", logging)
    wrap(results._ResultMetric, "compute", reducing, reduced)

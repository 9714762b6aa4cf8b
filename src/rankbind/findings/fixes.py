"""Fixes in the dialect of the launcher in use."""

from __future__ import annotations

from ..launchers import rows


def even_nodes(launcher: str) -> str:
    return rows.find(launcher).even_nodes


def all_devices_visible(launcher: str) -> str:
    return rows.find(launcher).all_devices

"""Reads a `Machine` from sysfs, hwloc's XML or a snapshot. Each vendor has its own file."""

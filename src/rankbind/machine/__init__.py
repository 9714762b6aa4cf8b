"""sysfs, hwloc XML or a snapshot to `Machine`. One file per accelerator vendor."""

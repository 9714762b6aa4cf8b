"""Observations to findings: `check`, `inspect` and `bench`."""

"""Rules that hold beside any other finding."""

from . import coverage, memory

RULES = (coverage.split_job, coverage.not_watched, memory.memory_growth)

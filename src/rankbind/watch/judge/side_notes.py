"""Rules that hold beside any other finding."""

from . import coverage

RULES = (coverage.split_job, coverage.not_watched)

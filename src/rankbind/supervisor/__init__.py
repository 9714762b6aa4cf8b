"""Staying behind as the parent of ranks: children, signals and logs."""

"""Memory that grows from step to step."""

from ..evidence import Evidence


def recall(rank: Evidence) -> list[str]:
    """Sentences for the verdict on a rank that has failed, if its memory had been growing."""
    return []

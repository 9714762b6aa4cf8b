"""The files that a rank reads and writes."""


def install() -> None:
    pass

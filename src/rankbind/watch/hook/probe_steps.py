"""A rank's steps, and its device's clock."""


def install() -> None:
    pass

"""The versions, arguments and settings that a rank runs with."""


def install() -> None:
    pass

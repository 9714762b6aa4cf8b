"""torch's debug settings, and the memory that it holds on the device."""


def install() -> None:
    pass

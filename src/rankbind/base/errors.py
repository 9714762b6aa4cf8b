"""Our errors and exit statuses. An error states a finding, its evidence and, if known, the fix."""

from __future__ import annotations

OWN_FAILURE = 125


def shell_status(status: int | None) -> int:
    """A status as a shell gives it, from one that is negative for a signal."""
    return 128 - status if status and status < 0 else status or 0


class RankbindError(Exception):
    """Anything that rankbind refuses to do or cannot do."""

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(f"{message}. Fix: {fix}." if fix else message)
        self.message = message
        self.fix = fix


class UsageError(RankbindError):
    """A flag, or the variable that stands for it, is wrong."""


class CommandError(RankbindError):
    """The user's command cannot be started; `status` is what a shell would return."""

    status = 126


class CommandNotFound(CommandError):
    status = 127


class MissingPackage(RankbindError, ImportError):
    """An optional package is not installed."""

    @classmethod
    def needed_by(cls, feature: str, package: str) -> MissingPackage:
        return cls(f"{feature} needs {package}, which is not installed", f"pip install {package}")

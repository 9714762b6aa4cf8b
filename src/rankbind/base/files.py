"""The kernel's small files, our own folders, and the files that users write."""

from __future__ import annotations

import os
import sys

from .errors import RankbindError

_CHUNK = 65536

_first_limits: tuple[int, int] | None = None  # on open files, if we have raised them


def read(path: str, limit: int = 1 << 22) -> str | None:
    """A file of /sys or /proc, stripped; None if it is absent or not ours to read."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = b""
            while len(data) < limit and (chunk := os.read(descriptor, min(limit, _CHUNK))):
                data += chunk
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None
    return data.decode("utf-8", "replace").strip("\ufeff\0 \t\r\n")


def names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def numbered(folder: str, prefix: str = "") -> list[int]:
    """The numbers N of a folder's entries `<prefix>N`, in numeric order."""
    tails = [name.removeprefix(prefix) for name in names(folder) if name.startswith(prefix)]
    return sorted(map(int, filter(str.isdecimal, tails)))


def link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def unread_bytes(pipe: int) -> int:
    """How much has been written to a pipe and not yet read. Either end of it can be asked."""
    import fcntl
    import termios

    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def remove_tree(path: str) -> None:
    """As `shutil.rmtree`, which is slow to import. Links are not followed."""
    try:
        if os.path.islink(path) or not os.path.isdir(path):
            os.unlink(path)
            return
        for name in names(path):
            remove_tree(f"{path}/{name}")
        os.rmdir(path)
    except OSError:
        pass


def table(text: str | None, separator: str = ":") -> dict[str, str]:
    """Lines of `key<separator>value`."""
    pairs = (line.partition(separator) for line in (text or "").splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def write_user_text(path: str, text: str) -> None:
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise RankbindError(f"cannot write {path}: {error.strerror}") from None


def read_user_text(path: str, megabytes: int) -> str:
    """A UTF-8 file, with `\\n` line ends."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read((megabytes << 20) + 1)
    except UnicodeDecodeError as error:
        raise RankbindError(
            f"{path} is not UTF-8 text: it holds the byte {error.object[error.start]:#04x}",
            "save it as UTF-8, not as UTF-16 or in a Windows code page",
        ) from None
    except (OSError, ValueError) as error:
        raise RankbindError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(text) > megabytes << 20:
        raise RankbindError(f"{path} is larger than the limit of {megabytes} MB")
    return text


def raise_open_limit(wanted: int) -> int:
    """Allow this many open files until `restore_open_limit`. Returns how many we have got."""
    global _first_limits
    if not 0 <= os.sysconf("SC_OPEN_MAX") < wanted:  # negative if there is no limit
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    except (OSError, ValueError):
        return soft
    _first_limits = _first_limits or (soft, hard)
    return limit


def restore_open_limit() -> None:
    """Go back to the limit that the job started with, however often it has been raised."""
    global _first_limits
    limits, _first_limits = _first_limits, None
    if limits:
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

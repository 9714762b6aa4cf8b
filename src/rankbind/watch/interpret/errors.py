"""Telling a rank's own exception from one that only reports another rank's end."""

from __future__ import annotations

import re

from ...base.text import clip
from .. import stacks
from ..evidence import Error
from ..hook.facts import RawError

# A script's own ConnectionResetError has the same words, so the library must be named too.
_LIBRARY = re.compile(
    r"gloo|nccl|tcpstore|c10d|coordination service|monitoredBarrier|over nvlink", re.I
)
_LIBRARY_KINDS = ("DistNetworkError", "DistStoreError", "DistBackendError")
_TIMEOUT = re.compile(r"timed? ?out|failed to pass|deadline.exceeded", re.I)
_PEER_IS_GONE = re.compile(
    r"connection (was likely )?(closed|reset|refused)|broken pipe|read error|pair closure"
    r"|socket (unexpectedly )?closed|failed to recv|unhealthy|another task died"
    r"|remote process exited|ncclRemoteError|NCCL Error 6|communicator was aborted"
    r"|socket recv failed|connect to \S+ failed|peer GPU memory over nvlink",
    re.I,
)
_FROM_WORKER = re.compile(r"Caught \w+ in DataLoader worker process \d+\.\nOriginal Traceback")
_MAX_MESSAGE = 300


def error_in(chain: tuple[RawError, ...]) -> Error | None:
    """The exception that counts in a chain of them. `chain` has the last exception first."""
    errors = [_read_error(raw) for raw in chain]
    if errors and errors[-1].from_peer:  # whatever the script made of it afterwards
        return errors[-1]
    return next((error for error in errors if not error.from_peer), None)


def _read_error(raw: RawError) -> Error:
    stack, message = raw.stack, raw.message
    if in_worker := bool(_FROM_WORKER.match(message)):
        # torch raises it again in the rank, with the worker's traceback as its text.
        traceback = message.rpartition("Traceback (most recent call last):\n")[2]
        stack = (*reversed(stacks.parse(traceback)), *stack)
        last_line = next((line for line in traceback.splitlines() if line[:1].strip()), "")
        message = last_line.partition(": ")[2]
    of_library = not in_worker and (raw.kind in _LIBRARY_KINDS or bool(_LIBRARY.search(message)))
    is_timeout = of_library and bool(_TIMEOUT.search(message))
    # The first line is shown. But NCCL's is always the same, and its cause follows `Last error:`.
    cause = message.partition("Last error:")[2].strip()
    shown = f"NCCL error: {cause}" if cause else message.strip()
    return Error(
        kind=clip(raw.kind),
        message=clip(shown.partition("\n")[0], _MAX_MESSAGE),
        stack=stacks.shorten(stack),
        in_worker=in_worker,
        from_peer=is_timeout or (of_library and bool(_PEER_IS_GONE.search(message))),
        is_timeout=is_timeout,
    )

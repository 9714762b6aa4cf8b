"""What a rank runs with, for comparing two jobs and for advice on what to request."""

from __future__ import annotations

from .records import Record


class Setup(Record):
    python: str = ""
    torch: str = ""
    cuda: str = ""  # the version of CUDA or HIP that torch was built with
    nccl: str = ""
    driver: str = ""
    gpu: str = ""  # the model
    gpus_held: int = 0  # by the job on this node, as far as this rank can tell
    # A short id for each GPU on which the rank has had a context; None if that cannot be seen.
    gpus_used: tuple[str, ...] | None = None
    # Only rank 0 sends these two, without secrets.
    arguments: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()  # as NAME=value

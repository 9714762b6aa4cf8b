"""Builds the stand-in for NCCL, which programs/nccl_like.py describes."""

import fcntl
import hashlib
import sysconfig
from importlib import metadata, util
from pathlib import Path

from . import local
from .needs import PROJECT, need, need_modules, need_programs
from .torches import PINNED

_SOURCE = local.PROGRAMS / "nccl_like.cpp"


def variables():
    """Under these a script can `import nccl_like`, and programs/faulty.py does so."""
    need_modules("torch")
    need_programs("g++")
    version = metadata.version("torch")
    need(version.startswith(f"{PINNED}."), f"the stand-in for NCCL is written for torch {PINNED}")
    headers = Path("/usr/include/nlohmann/json.hpp")  # which torch's flight recorder includes
    need(headers.exists(), "nlohmann-json3-dev is not installed (see tests/lab/install)")
    torch = Path(util.find_spec("torch").origin).parent
    # It takes a minute, so it is kept between runs.
    digest = hashlib.sha256(f"{version} {torch}".encode() + _SOURCE.read_bytes()).hexdigest()
    folder = PROJECT / "build" / f"nccl-like-{digest[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "_nccl_like.so").exists():
            _compile(torch, folder / "partial")
            (folder / "partial").rename(folder / "_nccl_like.so")
    return {"PYTHONPATH": f"{folder}:{local.PROGRAMS}", "BACKEND": "nccl-like"}


def _compile(torch, output):
    includes = [torch / "include", torch / "include/torch/csrc/api/include"]
    includes.append(sysconfig.get_path("include"))
    flags = ["-std=c++20", "-shared", "-fPIC", "-w", "-DFMT_HEADER_ONLY", "-DUSE_DISTRIBUTED"]
    flags += [f"-I{folder}" for folder in includes]
    libraries = [f"-L{torch}/lib", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    compiler = local.start("g++", *flags, _SOURCE, *libraries, "-o", output)
    local.succeeded(local.finish(compiler, timeout=3 * local.TIMEOUT))

"""The versions, arguments, settings and GPUs that a rank runs with.

It runs on the hook's thread, and asks CUDA nothing before the script has initialised it.
"""

from __future__ import annotations

import os
import sys

from . import device, rank, secrets
from .facts import Setup
from .hints import Any, Iterable

_SETTINGS = (
    "NCCL_", "RCCL_", "TORCH_", "PYTORCH_", "TORCHINDUCTOR_", "TORCHDYNAMO_", "CUDA_", "CUDNN_",
    "CUBLAS_", "NVTE_", "GLOO_", "FI_", "UCX_", "CCL_", "OMP_NUM_THREADS", "XLA_", "JAX_",
)  # fmt: skip
# These differ from run to run without meaning anything.
_NOT_SETTINGS = ("VISIBLE_DEVICES", "_FILE", "_DIR", "_PATH", "COMM_ID", "_ADDRESS", "_PORT")
# With one of these, a GPU may be in use although this process's torch.cuda has no context on it.
_OTHER_GPU_USERS = (
    "jax", "tensorflow", "cupy", "numba.cuda", "pycuda", "vllm", "ray", "onnxruntime", "torch_xla",
    "habana_frameworks", "torch_npu", "intel_extension_for_pytorch",
)  # fmt: skip
_MAX_ITEMS, _MAX_LENGTH, _MAX_CHARACTERS = 200, 200, 6000

_driver = ""
_read_settings: list[tuple[str, str]] = []  # as they were when they were last masked
_has_cuda_failed = False
_contexts: dict[int, tuple[str, str]] = {}  # the id and the model of each GPU in use, by index


def install() -> None:
    global _driver
    rank.samplers.append(_sample)
    # Now, because a file that is opened later would take a descriptor that the script may expect.
    for module in ("nvidia", "amdgpu"):
        try:
            with open(f"/sys/module/{module}/version", "rb") as file:
                _driver = file.read(40).decode(errors="replace").strip()
        except OSError:
            continue


def _sample(me: rank.Rank, _elapsed: float) -> None:
    setup = me.facts.setup or Setup(
        sys.version.partition(" ")[0], driver=_driver, gpus_held=_gpus_by_variables()
    )
    if not (me.facts.rank or me.facts.group_rank):
        setup = _with_settings(setup)
        if setup.arguments[:1] in ((), ("",), ("-m",)):  # Python has yet to find the script
            words = [str(word) for word in getattr(sys, "argv", ())[:_MAX_ITEMS]]
            setup = setup._replace(arguments=_bounded(map(_masked_argument, ["", *words], words)))
    me.facts.setup = setup
    torch = sys.modules.get("torch")
    if torch and not getattr(torch.__spec__, "_initializing", False):
        me.facts.setup = _with_torch(setup, torch)


def _gpus_by_variables() -> int:
    granted = os.environ.get("SLURM_GPUS_ON_NODE", "")
    if granted.isdecimal():
        return int(granted)
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return sum(word.strip().isdecimal() or word.startswith(("GPU-", "MIG-")) for word in listed)


def _masked_argument(before: str, word: str) -> str:
    """A flag's name can mark the next word as a secret, and a secret may have spaces in it."""
    text = secrets.mask(word, os.environ)
    head, hidden, _ = text.partition("(hidden)")
    if hidden and " " in word:
        return head + hidden
    joined = "_".join(text.split())
    return text if secrets.mask(f"{before} {joined}", {}).endswith(joined) else "(hidden)"


def _with_settings(setup: Setup) -> Setup:
    """A script may set variables itself, so they are read again, but masked only if they change."""
    global _read_settings
    names = [n for n in os.environ if n.startswith(_SETTINGS) and not n.endswith(_NOT_SETTINGS)]
    settings = [(name, os.environ[name]) for name in sorted(names)[:_MAX_ITEMS]]
    if settings == _read_settings and setup.settings:
        return setup
    _read_settings, environ = settings, dict(os.environ)
    texts = [f"{name}={secrets.mask_variable(name, environ)}" for name, _ in settings]
    return setup._replace(settings=_bounded(texts))


def _bounded(texts: Iterable[str]) -> tuple[str, ...]:
    kept, room = [], _MAX_CHARACTERS
    for text in texts:
        kept.append(text if len(text) <= _MAX_LENGTH else f"{text[: _MAX_LENGTH - 3]}...")
        room -= len(kept[-1])
        if room < 0:
            break
    return tuple(kept)


def _with_torch(setup: Setup, torch: Any) -> Setup:
    global _has_cuda_failed
    if not setup.torch:
        built_with = torch.version.cuda or torch.version.hip or ""
        setup = setup._replace(torch=str(torch.__version__), cuda=str(built_with))
    if setup.cuda and torch.cuda._initialized and not device.captures and not _has_cuda_failed:
        try:
            setup = _with_gpus(setup, torch)
        except Exception:
            _has_cuda_failed = True
    has_others = any(name in sys.modules for name in _OTHER_GPU_USERS)
    is_seen = not has_others and not getattr(torch.version, "xpu", None)
    used = tuple(name for name, _ in _contexts.values())
    return setup._replace(gpus_used=used if is_seen and not _has_cuda_failed else None)


def _with_gpus(setup: Setup, torch: Any) -> Setup:
    """None of these calls makes a context."""
    count = torch._C._cuda_getDeviceCount()
    for index in range(count):
        if index not in _contexts and torch._C._cuda_hasPrimaryContext(index):
            about = torch.cuda.get_device_properties(index)
            uuid = str(getattr(about, "uuid", index))  # the index may be 0 in every rank
            _contexts[index] = uuid[:8] + uuid[-4:], about.name
    if not setup.nccl and hasattr(torch._C, "_nccl_version"):
        setup = setup._replace(nccl=".".join(map(str, torch.cuda.nccl.version())))
    model = next((model for _, model in _contexts.values()), "")
    return setup._replace(gpu=model, gpus_held=max(setup.gpus_held, count))

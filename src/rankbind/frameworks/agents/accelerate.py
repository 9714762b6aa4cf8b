"""`accelerate launch` is configured by flags, which override its configuration file."""

from __future__ import annotations

import os

from ...base import files
from ...base.errors import RankbindError
from ...base.hints import Mapping
from ...base.hostlist import is_host_name
from ...base.text import whole_number
from ...meeting.model import Layout
from ..programs import is_file
from . import Additions, Agent

_UNREAD = "unread"  # stands in the settings in place of a file that we have no parser for
_CONFIG_FIX = "correct it, or run `accelerate config` again"
_MODES = ("multi_gpu", "cpu", "tpu", "use_deepspeed", "use_fsdp", "use_megatron_lm")
SWITCHES = (
    *_MODES, "m", "module", "no_python", "same_network", "debug", "quiet", "q", "downcast_bf16",
    "enable_cpu_affinity", "use_parallelism_config",
)  # fmt: skip


def read(agent: Agent, environ: Mapping[str, str]) -> Agent:
    flags, settings = agent.flags, _settings(agent.flags, environ)
    address = flags.get("main_process_ip", "")
    given = {**(settings or {}), **flags}
    has_address = given.get("main_process_ip", "") not in ("null", "~", "")
    is_told = not (has_address and ("machine_rank" in flags or "rdzv_backend" in flags))
    stated = agent.stated._replace(
        node_rank=None if "rdzv_backend" in flags else whole_number(flags.get("machine_rank", "")),
        num_nodes=whole_number(flags.get("num_machines", "")),
        address=address if is_host_name(address) else "",
        zero_listens=given.get("rdzv_backend", "static") == "static",
        needs_even_nodes=is_told and "num_processes" not in flags,
        is_told=is_told,
        is_unaware=is_told and _is_unaware(flags, settings),
    )
    return agent._replace(stated=stated, settings=settings)


def _is_unaware(flags: Mapping[str, str], settings: Mapping[str, str] | None) -> bool:
    if not flags.keys().isdisjoint(("machine_rank", "num_machines", "cpu", "$")):
        return False
    if settings is None:
        return True
    return settings.get("num_machines") == "1" and settings.get("distributed_type") != "MULTI_CPU"


def _settings(flags: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str] | None:
    """The values in its YAML or JSON file. None if it has none, and empty if we cannot find it."""
    cache = environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.path.expanduser(environ.get("HF_HOME", f"{cache}/huggingface"))
    path = flags.get("config_file") or f"{home}/accelerate/default_config.yaml"
    if not is_file(path):  # a script may write it first, or change its folder
        return {} if "config_file" in flags else None
    import json

    try:
        import yaml
    except ImportError:
        return {_UNREAD: path}
    text = files.read_user_text(path, megabytes=1)
    try:  # with the base loader, a bare NO stays a word
        settings = json.loads(text) if path.endswith(".json") else yaml.load(text, yaml.BaseLoader)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise RankbindError(f"accelerate's {path} is malformed: {cause}", _CONFIG_FIX) from None
    if not isinstance(settings, dict):
        raise RankbindError(f"accelerate's {path} holds no `key: value` lines", _CONFIG_FIX)
    return {key: "null" if value is None else str(value) for key, value in settings.items()}


def additions(
    agent: Agent, layout: Layout, ranks: int, count_is_stated: bool, environ: Mapping[str, str]
) -> Additions:
    has_other_nodes = layout.num_nodes == 1 and agent.flags.get("num_machines", "1") != "1"
    if not agent.stated.is_told or has_other_nodes:
        return Additions({}, {})
    flags: dict[str, object] = {"main_process_port": layout.master_port}
    has_mode = not agent.flags.keys().isdisjoint(_MODES)
    configured_mode = None if has_mode else (agent.settings or {}).get("distributed_type")
    if layout.num_nodes > 1:
        if configured_mode == "NO":
            raise RankbindError(
                "accelerate's configuration has distributed_type NO, so each of the "
                f"{layout.num_nodes} nodes would train alone",
                "pass --multi_gpu, or run `accelerate config` again",
            )
        flags |= {"num_machines": layout.num_nodes, "machine_rank": layout.node_rank}
        flags["main_process_ip"] = layout.master_addr
        flags["deepspeed_multinode_launcher"] = "standard"  # or each node starts a job by itself
    if processes := _processes(agent, layout, count_is_stated):
        flags["num_processes"] = processes
        if processes > 1 and not has_mode and agent.settings is None:
            flags["multi_gpu"] = True  # otherwise each node would run one process alone
    if layout.num_nodes == 1 or ("cpu" not in agent.flags and configured_mode != "MULTI_CPU"):
        return Additions({}, flags)
    # In CPU mode Accelerate starts one process, and expects a launcher to have given it a rank.
    identity = {"RANK": str(layout.node_rank), "WORLD_SIZE": str(layout.num_nodes)}
    return Additions({**identity, "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}, flags)


def _processes(agent: Agent, layout: Layout, count_is_stated: bool) -> int | None:
    """The value for --num_processes. A configuration file's processes per node are kept."""
    if count_is_stated or (layout.num_nodes > 1 and agent.settings is None):
        return layout.world_size
    settings = agent.settings or {}
    if _UNREAD in settings and layout.num_nodes > 1 and "num_processes" not in agent.flags:
        raise RankbindError(
            f"accelerate's {settings[_UNREAD]} counts its processes, but PyYAML is not installed",
            "pass --per-node N, or pip install pyyaml",
        )
    processes = whole_number(settings.get("num_processes", ""))
    machines = whole_number(settings.get("num_machines", "")) or 1
    if layout.num_nodes == 1 or not processes or machines == layout.num_nodes:
        return None
    return max(1, processes // machines) * layout.num_nodes

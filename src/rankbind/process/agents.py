"""Commands that start a node's ranks themselves, and how each is told where it stands."""

from __future__ import annotations

import os

from ..base.records import TYPE_CHECKING, Record

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
}
_PROGRAMS = {"torchrun": "torchrun", "accelerate-launch": "accelerate"}
_PROGRAMS |= {"deepspeed": "deepspeed", "ds": "deepspeed"}
_OWN_RENDEZVOUS = {
    "torchrun": ("standalone", "rdzv_endpoint", "rdzv_backend"),
    "accelerate": ("machine_rank", "rdzv_backend"),
    "deepspeed": ("hostfile", "H", "node_rank", "no_ssh"),
}
_ACCELERATE_MODES = (
    "multi_gpu", "cpu", "tpu", "use_deepspeed", "use_fsdp", "use_megatron_lm", "config_file",
)  # fmt: skip
# Options without a value, to tell where the agent's own options end and the script's begin.
_SWITCHES = (
    *_ACCELERATE_MODES[:-1], "standalone", "m", "module", "no_python", "run_path", "no_ssh",
    "no_local_rank", "use_env", "bind_cores_to_rank", "same_network", "virtual_local_rank",
)  # fmt: skip


class Post(Record):
    """Where the agent's node stands in the job."""

    node_rank: int
    num_nodes: int
    master_addr: str
    master_port: int
    ranks_here: int
    ranks_in_all: int
    count_is_stated: bool  # by --per-node or the platform, not guessed from the devices


class Agent(Record):
    name: str
    options_at: int  # the position in the command where its options begin
    given: frozenset[str]

    def has_own_rendezvous(self, environ: Mapping[str, str]) -> bool:
        by_variable = self.name == "torchrun" and "PET_RDZV_ENDPOINT" in environ
        return by_variable or not self.given.isdisjoint(_OWN_RENDEZVOUS[self.name])

    def brief(self, command: list[str], post: Post) -> tuple[list[str], dict[str, str]]:
        """The command and the variables that tell it. Whatever the user has given stays."""
        address = f"[{post.master_addr}]" if ":" in post.master_addr else post.master_addr
        if self.name == "torchrun":  # it takes its defaults from PET_*
            values: dict[str, object] = {"nnodes": post.num_nodes, "node_rank": post.node_rank}
            values |= {"master_addr": address, "master_port": post.master_port}
            if post.count_is_stated:
                values["nproc_per_node"] = post.ranks_here
            return command, {f"PET_{name.upper()}": str(value) for name, value in values.items()}
        values = self._accelerate(post) if self.name == "accelerate" else self._deepspeed(post)
        flags = [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in values.items()
            if name not in self.given
        ]
        return [*command[: self.options_at], *flags, *command[self.options_at :]], {}

    def _accelerate(self, post: Post) -> dict[str, object]:
        values: dict[str, object] = {"main_process_port": post.master_port}
        if post.num_nodes > 1:
            values |= {"num_machines": post.num_nodes, "machine_rank": post.node_rank}
            values["main_process_ip"] = post.master_addr
        home = os.environ.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface")
        has_default = os.path.exists(f"{home}/accelerate/default_config.yaml")
        configured = has_default or "config_file" in self.given
        if post.count_is_stated or (post.num_nodes > 1 and not configured):
            values["num_processes"] = post.ranks_in_all
            has_mode = configured or not self.given.isdisjoint(_ACCELERATE_MODES)
            if post.ranks_in_all > 1 and not has_mode:
                values["multi_gpu"] = True  # otherwise each node would run one process alone
        return values

    def _deepspeed(self, post: Post) -> dict[str, object]:
        if post.num_nodes == 1:
            if post.count_is_stated and self.given.isdisjoint(("include", "num_accelerators")):
                return {"master_port": post.master_port, "num_gpus": post.ranks_here}
            return {"master_port": post.master_port}
        # Without ssh it reads only the number of lines and slots from its host file.
        hostfile = os.memfd_create("deepspeed-hosts", 0)
        os.write(
            hostfile,
            b"".join(b"node%d slots=%d\n" % (n, post.ranks_here) for n in range(post.num_nodes)),
        )
        values: dict[str, object] = {"hostfile": f"/proc/self/fd/{hostfile}", "no_ssh": True}
        values |= {"node_rank": post.node_rank, "master_addr": post.master_addr}
        return {**values, "master_port": post.master_port}


def recognise(command: Sequence[str]) -> Agent | None:
    words = [os.path.basename(word) for word in command[:8]]
    start = 0
    if words[0].startswith("python"):
        start = next((i for i, word in enumerate(words) if i and not word.startswith("-")), 0)
    program, following = words[start], "".join(words[start + 1 : start + 2])
    name = _MODULES.get(program) if start and words[start - 1] == "-m" else _PROGRAMS.get(program)
    if program == "accelerate" and following == "launch":
        name, start = "accelerate", start + 1
    return Agent(name, start + 1, _options(command[start + 1 :])) if name else None


def _options(arguments: Sequence[str]) -> frozenset[str]:
    given = set()
    takes_value = False
    for word in arguments:
        if word.startswith("-"):
            name = word.lstrip("-").partition("=")[0].replace("-", "_")
            given.add(name)
            takes_value = "=" not in word and name not in _SWITCHES
        elif takes_value and not word.endswith(".py"):
            takes_value = False
        else:
            break
    return frozenset(given)

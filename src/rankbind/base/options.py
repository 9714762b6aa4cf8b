"""What the user has chosen. `flags.py` has each option's flag, variable, grammar and help."""

from __future__ import annotations

from .hints import Record

MAX_RANKS_PER_NODE = 4096
MAX_RANKS = 16_000_000


class Options(Record):
    per_node: int | str | None = None  # or "auto", "gpu", "cpu", "numa"
    agent: bool = False
    python: str | None = None
    module: bool = False
    no_python: bool = False
    role: str = ""
    bind: str = "auto"
    policy: str = "exclusive"
    reserve: frozenset[int] = frozenset()
    memory: str | None = None
    threads: int | str | None = None
    device: str | None = None  # a vendor's name, "gpu" for any, or "cpu"
    devices_per_rank: int | None = None
    device_numa: tuple[int, ...] = ()
    isolate_device: bool = False
    virtual_local_rank: bool = False
    strict: bool = False
    meet: str = "auto"
    timeout: float = 600.0
    port_range: range = range(20000, 30000)
    interface: str | None = None
    host_suffix: str = ""
    token: str = ""
    launcher: str | None = None
    nnodes: int | None = None
    node_rank: int | None = None
    master_addr: str | None = None
    master_port: int | None = None
    standalone: bool = False
    rdzv_endpoint: tuple[str, int | None] | None = None
    rdzv_id: str = ""
    log_dir: str | None = None
    # Streams by local rank, or under None for all: 1 is stdout, 2 is stderr, 3 is both.
    redirects: dict[int | None, int] | None = None
    tee: dict[int | None, int] | None = None
    local_ranks_filter: frozenset[int] | None = None
    show_ranks: tuple[range, ...] | None = None
    log_line_prefix_template: str = ""
    shutdown_timeout: float | None = None
    max_restarts: int = 0
    watch: bool = False
    stall: float = 60.0
    hang_timeout: float | None = None
    report: str | None = None
    notify: str = ""
    requeue: int = 0
    save_before: float | None = None
    save_signal: int | None = None
    after_save: str = ""
    compare: bool = False
    json: bool = False
    shell: bool = False
    machine: str | None = None
    ranks: int | None = None
    allowed: frozenset[int] | None = None
    inherited: tuple[frozenset[int], ...] | None = None
    dialect: str | None = None
    svg: str | None = None
    hosts: str | None = None
    hostfile: str | None = None
    via: str | None = None
    engine_args: str = ""
    spare_nodes: int = 0
    dry_run: bool = False
    collective: bool = False
    interval: float = 0.5
    job: str | None = None
    user: str | None = None
    runs: int = 5
    metric: str | None = None
    # Which flag or variable gave each value above: (field, source) pairs.
    sources: tuple[tuple[str, str], ...] = ()

    def source(self, field: str) -> str:
        return dict(self.sources).get(field, "default")

    @property
    def has_rendezvous(self) -> bool:
        """Whether one of torchrun's rendezvous flags is given, as only lines written for it do."""
        return self.standalone or self.rdzv_endpoint is not None

    @property
    def handles_output(self) -> bool:
        chosen = (self.log_dir, self.redirects, self.tee, self.local_ranks_filter, self.show_ranks)
        return any(value is not None for value in chosen)

    @property
    def needs_link(self) -> bool:
        """Whether the ranks' parents must be able to talk while the job runs."""
        return self.watch or self.max_restarts > 0 or self.requeue > 0 or bool(self.notify)

    @property
    def needs_parent(self) -> bool:
        return self.needs_link or self.handles_output or self.shutdown_timeout is not None

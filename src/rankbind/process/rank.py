"""A placed process: what `init()` returns, and what `run` leaves for it in the environment."""

from __future__ import annotations

from ..base.hints import Record
from ..launchers.job import Job


class Rank(Record):
    """Who this process is and where it sits. A value is None only if the ranks did not meet."""

    role: str
    launcher: str
    rank: int | None
    world_size: int | None
    local_rank: int | None
    local_world_size: int | None
    node_rank: int | None
    num_nodes: int | None
    master_addr: str | None
    master_port: int | None
    cpus: tuple[int, ...] = ()
    numa: tuple[int, ...] = ()
    device_indexes: tuple[int, ...] = ()  # among the devices that this process sees
    nics: tuple[str, ...] = ()

    @property
    def device_index(self) -> int | None:
        return self.device_indexes[0] if self.device_indexes else None


def unplaced(job: Job) -> Rank:
    return Rank(**{name: value for name, value in job._asdict().items() if name != "sources"})


class Replanning(Record):
    """What it takes to plan a node again, should the script choose other devices."""

    policy: str  # empty if the user chose the CPUs, which then stay
    least_cpus: int  # the fewest that any rank has now
    granted_cpus: int | None
    for_script: bool = False  # it has already been planned again


class Placed(Record):
    """A `Rank`, and what the framework adapters need besides."""

    me: Rank
    vendor: str = ""  # of its devices; "cpu" where the user or the hardware rules them out
    pci: str = ""  # of its first device, as predicted
    visible_devices: int = 0
    threads: int = 0
    node_cpus: frozenset[int] = frozenset()
    even: bool = True
    consecutive: bool = True
    joined: bool = True  # false with --meet off: the ranks may not be one job at all
    mask_launcher: str = ""  # the launcher whose flags decide about CPUs and devices
    virtual_local_rank: bool = False  # LOCAL_RANK is 0, whatever `me.local_rank` is
    run_id: str = ""  # empty where nothing tells this job from another
    replanning: Replanning | None = None

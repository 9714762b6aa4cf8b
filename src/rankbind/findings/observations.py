"""What the rules look at: a node's ranks as planned, as launched, or as seen running."""

from __future__ import annotations

from ..base.hints import Mapping, Record
from ..machine.model import Device, Machine


class Activity(Record):
    """What only a running rank shows."""

    runnable: float  # threads that ran or waited for a CPU, on average
    waiting: float  # the share of its time that it waited for a CPU
    thread_cpus: frozenset[int]  # over the threads that do its work
    stray_threads: int  # that run, and may do so outside the main thread's CPUs
    main_is_busy: bool
    workers: int
    worker_cpus: frozenset[int]
    uses_torch: bool
    pages: Mapping[int, int]  # private resident bytes by NUMA node
    bound_numa: frozenset[int]  # of a strict memory policy
    planned_cpus: frozenset[int]  # by rankbind, if it placed the rank


class Observed(Record):
    local_rank: int
    cpus: frozenset[int]
    devices: tuple[Device, ...] = ()
    activity: Activity | None = None


class Node(Record):
    machine: Machine
    ranks: tuple[Observed, ...]
    variables: Mapping[str, str]
    launcher: str  # the one whose flags decide about CPUs
    tasks: int  # that launcher's processes on this node: the ranks, or one agent
    visible_devices: tuple[Device, ...] = ()  # to any rank
    has_prefix: bool = False
    deliberate: bool = False  # the user asked for these masks
    unused_cpus: frozenset[int] = frozenset()  # that are the job's, but that the policy left out
    granted_cpus: int | None = None  # how many a scheduler gave the job here, if one says so

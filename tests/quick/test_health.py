"""The health of a job's GPUs and InfiniBand ports, against stand-ins for NVML and sysfs."""

import os
import signal
import sys
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from rankbind.machine import xids
from rankbind.machine.health import Health, Xid
from rankbind.machine.model import Device
from rankbind.supervisor.loop import Loop
from rankbind.watch.driver import own_devices
from rankbind.watch.driver.loop import GuardedLoop
from rankbind.watch.evidence import Evidence
from support import local, machines
from support.sick_gpus import SickGpus

TIMEOUT = 120
GPU1 = "GPU 1 (0000:20:00.0)"
PORT = "sys/class/infiniband/mlx5_0/ports/1"


def check(monitor, timeout=TIMEOUT):
    """The health after a check that begins now."""

    def answer():
        health = monitor.health(timeout)
        return not health.is_pending and health

    monitor.request_check()
    return local.wait_until(answer, "the check")


def own(devices, nics=(), root="", loop=None):
    """The devices of a parent's only rank, after a first look has started the child."""
    attempt = SimpleNamespace(running={}, parent=SimpleNamespace(helpers=set()))
    monitor = own_devices.OwnDevices(GuardedLoop(loop or Loop(), set(), pytest.fail), attempt)
    monitor.monitor({0: devices}, nics, root)
    monitor.with_health([], thorough=False)
    return monitor


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    gpus = SickGpus(tmp_path, count=3)
    for name, value in gpus.variables.items():
        monkeypatch.setenv(name, value)
    return gpus


@pytest.fixture
def start(gpus):
    """Starts a monitor of the first two GPUs, which has its baseline on return."""
    monitors = []

    def started(nics=()):
        devices = [Device("nvidia", pci, (), n) for n, pci in enumerate(gpus.addresses[:2])]
        monitors.append(own(devices * 2, nics, str(gpus.root)))
        check(monitors[-1])
        return monitors[-1]

    yield started
    for monitor in monitors:
        monitor.close()


@pytest.mark.parametrize(
    ("injected", "fault"),
    [
        ([("xid", 79), ("status", 15)], "reports Xid 79: it has fallen off the bus"),
        ([("xid", 45), ("xid", 140), ("xid", 140)], "reports Xid 140: " + xids.FAULTS[140]),
        ([("xid", 149), ("xid", 154), ("field-230", 1)], "needs a reset, says its driver"),
        ([("status", 15)], "is lost"),
        ([("status", 16)], "needs a reset"),
        ([("ecc", 2)], "has 2 new uncorrected ECC errors"),
        ([("remap-failed", 1)], "could not remap a faulty row of memory"),
    ],
)
def test_a_fault_names_its_gpu_at_every_check(gpus, start, injected, fault):
    monitor = start()
    assert check(monitor) == Health()
    for kind, number in injected:
        gpus.inject(1, kind, number)
    assert check(monitor).faults == check(monitor).faults == (f"{GPU1} {fault}",)


def test_neither_the_past_nor_a_notice_nor_another_jobs_gpu_is_a_fault(gpus, start):
    for kind, number in ("xid", 48), ("ecc", 5), ("remap-failed", 1):
        gpus.inject(1, kind, number)
    monitor = start()
    for kind, number in ("xid", 121), ("xid", 137), ("xid", 43), ("other-ecc", 9), ("remapped", 1):
        gpus.inject(0, kind, number)
    gpus.inject(2, "xid", 79)
    assert check(monitor) == Health()


def test_a_gpu_that_was_lost_from_the_start_is_a_fault(gpus, start):
    gpus.inject(1, "status", 15)
    assert check(start()).faults == (f"{GPU1} is lost",)


@pytest.mark.parametrize("number", [13, 31, 94, 145, 154, 999])
def test_an_xid_that_needs_no_reset_is_only_noted(gpus, start, number):
    monitor = start()
    gpus.inject(1, "xid", number)
    assert check(monitor) == Health(xids=(Xid(gpus.addresses[1], number),))


def test_what_follows_a_contained_memory_error_is_no_fault_either(gpus, start):
    monitor = start()
    for kind, number in ("xid", 94), ("ecc", 1), ("xid", 63), ("remapped", 1), ("field-230", 4):
        gpus.inject(1, kind, number)
    assert check(monitor).faults == ()


@pytest.mark.parametrize(
    ("name", "value"), [("CUDA_VISIBLE_DEVICES", "MIG-10-4, MIG-20-3"), ("STAND_IN_MIG", "3")]
)
def test_another_mig_instances_errors_are_left_out(gpus, start, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    monitor = start()
    for kind, number in ("xid-in-4", 48), ("xid-in-4", 31), ("ecc", 1):
        gpus.inject(1, kind, number)
    assert check(monitor) == Health()
    gpus.inject(1, "xid-in-3", 48)
    gpus.inject(1, "xid", 119)
    expected = tuple(xids.describe(GPU1, number) for number in (48, 119))
    assert check(monitor).faults == expected


def test_throttling_is_measured_as_time_since_the_start(gpus, start):
    gpus.inject(0, "field-270", 10**12)
    monitor = start()
    gpus.inject(0, "clocks", 0x40)  # a glimpse of the flag
    gpus.inject(0, "field-74", 10**12)  # the power cap
    gpus.inject(1, "field-271", 10**5)
    gpus.inject(1, "field-269", 10**3)
    (throttle,) = check(monitor).throttled
    assert (throttle.pci, throttle.cause) == (gpus.addresses[1], "its power brake")
    assert throttle.share * throttle.seconds == pytest.approx(1e-4)


def test_a_gpu_that_blocks_is_named_and_hides_no_other_gpus_fault(gpus, start):
    monitor = start()
    gpus.inject(0, "ecc", 1)
    gpus.inject(1, "hang")

    def gets_as_far_as_it():
        health = check(monitor, 0.5)
        gpus.inject(1, "hang", 0)
        assert len(check(monitor).faults) == 1
        gpus.inject(1, "hang")
        return GPU1 in health.unchecked and health

    assert local.wait_until(gets_as_far_as_it, "a check to reach the GPU") == Health(
        ("GPU 0 (0000:10:00.0) has 1 new uncorrected ECC error",),
        unchecked=f"{GPU1} gave no answer within 0.5 s",
    )


@pytest.mark.parametrize(("kind", "number"), [("xid", 79), ("status", 15)])
def test_a_fault_is_reported_without_a_request_and_outlasts_the_child(gpus, start, kind, number):
    monitor = start()
    gpus.inject(1, kind, number)
    faults = local.wait_until(lambda: monitor.health(TIMEOUT).faults, "the fault")
    gpus.inject(0, "crash")
    assert check(monitor) == Health(faults, unchecked="the process that asks has ended")


@pytest.fixture
def parent(gpus, monkeypatch):
    """A parent's loop, and the devices of its only rank, whose first check is done."""
    monkeypatch.setattr(own_devices, "_ANSWER_TIMEOUT", TIMEOUT)
    loop = Loop()
    devices = own([Device("nvidia", gpus.addresses[1], ())], loop=loop)

    def health(status=None):
        return devices.with_health([Evidence(0, "node", status=status)], thorough=True)[0].health

    assert loop.run_until(lambda: not health().is_pending, TIMEOUT)
    yield loop, health
    devices.close()


def test_a_failed_ranks_health_is_pending_until_it_shows_a_fault_of_just_before(gpus, parent):
    loop, health = parent
    gpus.inject(1, "hang")
    gpus.inject(1, "ecc", 1)
    assert health(status=1) == Health(is_pending=True)  # and the parent has not waited
    gpus.inject(1, "hang", 0)
    assert loop.run_until(lambda: not health(status=1).is_pending, TIMEOUT)
    assert health(status=1) == Health((f"{GPU1} has 1 new uncorrected ECC error",))


def test_health_is_not_pending_for_ever_on_a_gpu_that_blocks(gpus, parent, monkeypatch):
    _, health = parent
    gpus.inject(1, "hang")
    monkeypatch.setattr(own_devices, "_ANSWER_TIMEOUT", 0.2)
    local.wait_until(lambda: GPU1 in health(status=1).unchecked, "the GPU to be named")
    assert health(status=1) == Health(unchecked=f"{GPU1} gave no answer within 0.2 s")


def test_what_cannot_be_checked_is_said(gpus, start, monkeypatch):
    gpus.inject(0, "no-events")
    gpus.inject(1, "status", 4)
    monitor = start()
    assert check(monitor) == Health(
        unchecked=f"NVML does not report Xids here; NVML gives no access to {GPU1}"
    )
    gpus.inject(0, "crash")
    for _ in range(2):
        assert check(monitor) == Health(unchecked="the process that asks has ended")
    monkeypatch.delenv("STAND_IN_GPUS")
    assert check(start()) == Health(unchecked="NVML is not installed, or does not start")


@pytest.mark.parametrize(
    ("devices", "unchecked"),
    [
        ([], ""),
        ([Device("amd", "0000:10:00.0", ())], "rankbind cannot ask amd devices about their health"),
        ([Device("nvidia", "", ())] * 2, "the GPUs' addresses are unknown"),
    ],
)
def test_with_nothing_to_ask_there_is_no_child(devices, unchecked):
    monitor = own(devices, ["eth0"])
    assert (monitor.pid, check(monitor, 0)) == (None, Health(unchecked=unchecked))


def test_a_port_that_went_down(gpus, start):
    machines.put(gpus.root, f"{PORT}/state", "4: ACTIVE")
    machines.put(gpus.root, f"{PORT}/counters/link_downed", 3)
    machines.put(gpus.root, f"{PORT[:-1]}2/state", "1: DOWN")
    monitor = start(["mlx5_0"])
    assert check(monitor) == Health()
    machines.put(gpus.root, f"{PORT}/state", "1: DOWN")
    machines.put(gpus.root, f"{PORT}/counters/link_downed", 4)
    assert check(monitor).faults == ("InfiniBand port mlx5_0/1 went down",)
    machines.put(gpus.root, f"{PORT}/state", "4: ACTIVE")
    assert check(monitor).faults[0].endswith("went down, and is up again")


def test_the_child_ignores_the_jobs_signals_and_ends_at_close(gpus, start):
    before = set(os.listdir("/proc/self/fd"))
    monitor = start()
    pid = monitor.pid
    for number in signal.SIGTERM, signal.SIGUSR1, signal.SIGINT:
        os.kill(pid, number)
    assert check(monitor) == Health()
    gpus.inject(0, "hang")
    check(monitor, 0.05)
    monitor.close()
    local.wait_until(lambda: not local.is_alive(pid), "the child to end")
    assert set(os.listdir("/proc/self/fd")) <= before
    assert monitor.with_health([Evidence(0, "node")], thorough=True)[0].health == Health()


def test_a_child_that_cannot_start_is_said_and_leaks_nothing(gpus, monkeypatch):
    def fork():
        raise BlockingIOError("no more processes")

    before = set(os.listdir("/proc/self/fd"))
    monkeypatch.setattr(os, "fork", fork)
    monitor = own([Device("nvidia", gpus.addresses[0], ())])
    assert check(monitor).unchecked == "the process that asks could not start (no more processes)"
    monitor.close()
    assert set(os.listdir("/proc/self/fd")) <= before


def test_a_blocked_child_ends_with_a_parent_that_is_killed(gpus):
    code = """
import time
from types import SimpleNamespace
from rankbind.machine.load import load
from rankbind.supervisor.loop import Loop
from rankbind.watch.driver.own_devices import OwnDevices
monitor = OwnDevices(Loop(), SimpleNamespace(running={}, parent=SimpleNamespace(helpers=set())))
monitor.monitor({0: load(None).devices}, [])
monitor.with_health([], thorough=False)
input()
while "GPU" not in (unchecked := monitor.health(0.2).unchecked):
    time.sleep(0.01)
print(monitor.pid, unchecked, flush=True)
input()"""
    parent = local.start(*gpus.prefix(), sys.executable, "-c", code, env=gpus.variables, stdin=PIPE)
    with local.running(parent):
        gpus.wait_for_baseline(2)
        gpus.inject(0, "hang")
        print(file=parent.stdin, flush=True)
        pid, unchecked = parent.stdout.readline().split(" ", 1)
        assert "no answer" in unchecked
        parent.kill()
    local.wait_until(lambda: not local.is_alive(pid), "the child to end")

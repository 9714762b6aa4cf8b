"""Which of a launch's hosts are lost: those on which the engine cannot even run `true`."""

from __future__ import annotations

import signal
import subprocess
import time
from collections.abc import Sequence

from ..supervisor.processes import signal_trees
from .launch import Launch
from .start import command_line

_TIMEOUT = 15.0
_SHORTEST_TIMEOUT, _SLOWER = 3.0, 4  # once a host has answered, the others get 4 times its time
_SECOND_CHANCE = 1.0  # for a host that the ranks have lost, once the others have answered
_AT_ONCE = 32


def lost_hosts(launch: Launch, suspects: Sequence[str]) -> list[str]:
    """Empty if no host answers, as then the fault may well be ours."""
    assert launch.request
    hosts = list(launch.request.tasks)
    others = [host for host in hosts if host not in suspects]
    if suspects and others and len(suspects) < _AT_ONCE:
        first, *rest = _answers(launch, [others, *([host] for host in suspects)], trusts_first=True)
        if first:
            return [host for host, answer in zip(suspects, rest, strict=True) if not answer]
    elif len(hosts) > _AT_ONCE and all(_answers(launch, [hosts])):
        return []
    lost = []
    for start in range(0, len(hosts), _AT_ONCE):
        some = hosts[start : start + _AT_ONCE]
        answers = _answers(launch, [[host] for host in some])
        lost += [host for host, answer in zip(some, answers, strict=True) if not answer]
    return lost if len(lost) < max(len(hosts), 2) else []


def _answers(
    launch: Launch, groups: Sequence[Sequence[str]], trusts_first: bool = False
) -> list[bool]:
    start = time.monotonic()
    deadline = start + _TIMEOUT
    probes: list[subprocess.Popen[bytes]] = []
    try:
        probes.extend(_probe(launch, hosts) for hosts in groups)
        while None in [probe.poll() for probe in probes] and time.monotonic() < deadline:
            if trusts_first and probes[0].returncode == 0:
                deadline = min(deadline, time.monotonic() + _SECOND_CHANCE)
            elif not trusts_first and 0 in [probe.returncode for probe in probes]:
                allowed = max(_SHORTEST_TIMEOUT, _SLOWER * (time.monotonic() - start))
                deadline = min(deadline, start + allowed)
            time.sleep(0.02)
        return [probe.returncode == 0 for probe in probes]
    finally:
        for probe in probes:
            if probe.returncode is None:
                signal_trees([probe.pid], signal.SIGKILL)
                probe.wait()


def _probe(launch: Launch, hosts: Sequence[str]) -> subprocess.Popen[bytes]:
    assert launch.engine and launch.request
    request = launch.request._replace(tasks=dict.fromkeys(hosts, 1), command=["true"])
    environ = dict(request.environ)
    words = command_line(launch.engine.invocation(request), environ)
    return subprocess.Popen(
        words,
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        close_fds=False,  # for a host file
        start_new_session=True,
    )

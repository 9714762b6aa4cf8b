"""Running rankbind on this machine, in a clean environment."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
RANKBIND = str(BIN / "rankbind")
PROGRAMS = Path(__file__).parent / "programs"
EXAMPLES = PROJECT / "examples"
TIMEOUT = int(os.environ.get("TEST_TIMEOUT", 300))
_PORT_LOCKS = []


def environment(variables=None):
    base = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": os.environ.get("HOME", "/"), "LANG": "C.UTF-8"}
    return base | {name: str(value) for name, value in (variables or {}).items()}


def start(*command, env=None, **keywords):
    keywords = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **keywords}
    words = list(map(str, command))
    return subprocess.Popen(
        words, env=environment(env), stderr=subprocess.PIPE, text=True, **keywords
    )


def finish(process, timeout=TIMEOUT):
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(*command, **keywords):
    return finish(start(*command, **keywords))


def rankbind(*arguments, **keywords):
    return run(RANKBIND, *arguments, **keywords)


def succeeded(result):
    assert result.returncode == 0, f"{result.args}\n{result.stdout}\n{result.stderr}"
    return result


def refused(result, status, *words):
    """One clear message, and no traceback."""
    assert result.returncode == status, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert result.stderr.startswith("rankbind: error: ")
    for word in words:
        assert word in result.stderr
    assert not result.stdout


def program(name, *arguments):
    return [sys.executable, str(PROGRAMS / f"{name}.py"), *map(str, arguments)]


def records(folder):
    """What the test programs have written, by rank."""
    found = [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]
    return sorted(found, key=lambda record: int(record["env"].get("RANK", 0)))


def wait_until(condition, what, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def wait_for_records(folder, count):
    wait_until(lambda: len(list(Path(folder).glob("*.json"))) >= count, f"{count} ranks to start")
    return records(folder)


def is_alive(pid):
    state = run("ps", "-o", "stat=", "-p", pid).stdout.strip()
    return bool(state) and not state.startswith("Z")


def free_port(count=1):
    """The first of `count` in a row: below the ephemeral range and above rankbind's.

    Each stays locked for this process, so that no test beside it is given the same.
    """
    for port in range(30000 + os.getpid() % 2000, 32700):
        with contextlib.suppress(OSError):
            for number in range(port, port + count):
                if sys.platform == "linux":
                    _PORT_LOCKS.append(socket.socket(socket.AF_UNIX))
                    _PORT_LOCKS[-1].bind(f"\0rankbind-test-port-{number}")
                with socket.socket() as sock:
                    sock.bind(("127.0.0.1", number))
            return port
        if _PORT_LOCKS:
            _PORT_LOCKS.pop().close()
    raise AssertionError("no free port")


def wait_for_listener(port):
    def answers():
        with socket.socket() as sock:
            return sock.connect_ex(("127.0.0.1", port)) == 0

    wait_until(answers, "the roll call")


@contextlib.contextmanager
def running(process):
    try:
        yield process
    finally:
        process.terminate()
        finish(process)


def hand_set(rank, size, port, **more):
    return {
        "RANK": rank,
        "WORLD_SIZE": size,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        **more,
    }


def check_job(ranks, hosts):
    """The exports are true: `hosts` lists where each rank must have run."""
    assert [rank["host"] for rank in ranks] == hosts
    nodes = list(dict.fromkeys(hosts))
    for number, rank in enumerate(ranks):
        expected = {
            "RANK": number,
            "WORLD_SIZE": len(hosts),
            "LOCAL_RANK": hosts[:number].count(rank["host"]),
            "LOCAL_WORLD_SIZE": hosts.count(rank["host"]),
            "GROUP_RANK": nodes.index(rank["host"]),
            "NODE_RANK": nodes.index(rank["host"]),
            "GROUP_WORLD_SIZE": len(nodes),
        }
        assert {name: int(rank["env"][name]) for name in expected} == expected
    assert len({(rank["env"]["MASTER_ADDR"], rank["env"]["MASTER_PORT"]) for rank in ranks}) == 1


def check_disjoint(ranks):
    cpus = [(rank["host"], cpu) for rank in ranks for cpu in rank["cpus"]]
    assert len(cpus) == len(set(cpus)), cpus

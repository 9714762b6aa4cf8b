import json
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from rankbind.cli.main import main
from rankbind.machine.vendors import MASKS
from support import machines

pytest_plugins = ["support.admission"]
pytest.register_assert_rewrite(
    "support.local", "support.cluster", "support.docs", "support.released"
)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# In the background or under nohup these are ignored, which the programs under test would inherit.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        is_interrupt = number == signal.SIGINT
        signal.signal(number, signal.default_int_handler if is_interrupt else signal.SIG_DFL)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """These tests share their jobs, so one worker runs them all. They cannot import pytest."""
    for item in items:
        if item.path.match("gpu/test_devices.py"):
            item.add_marker(pytest.mark.xdist_group("gpu devices"))


@pytest.fixture(autouse=True)
def _no_inherited_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("RANKBIND_") or name in (*MASKS, "CUDA_DEVICE_ORDER"):
            monkeypatch.delenv(name)


@pytest.fixture
def tree(tmp_path_factory):
    """Turns a machine's description into a folder that stands for /."""
    return lambda spec: machines.write(tmp_path_factory.mktemp("machine"), spec)


@pytest.fixture
def plan(tree, capsys, monkeypatch):
    """The ranks of `rankbind plan --json`, for a description or a path. Keywords are variables."""

    def ranks(machine, *flags, **variables):
        path = tree(machine) if isinstance(machine, machines.Spec) else str(machine)
        with monkeypatch.context() as scope:
            for name, value in variables.items():
                scope.setenv(name, value)
            assert main(["plan", "--json", "--machine", path, *map(str, flags)]) == 0
        return json.loads(capsys.readouterr().out)["ranks"]

    return ranks


@pytest.fixture(scope="session")
def _lab(tmp_path_factory):
    from support.cluster import Cluster

    lab = Cluster(tmp_path_factory.mktemp("lab") / "state")
    yield lab
    lab.down()


@pytest.fixture
def cluster(_lab):
    """The test cluster, which the test leaves as it found it."""
    _lab.up()
    yield _lab
    _lab.after_test()


@pytest.fixture
def broken_cluster(cluster):
    """The same, for a test that damages it."""
    yield cluster
    cluster.down()

"""Reading Open MPI's binding from its daemon."""

import subprocess
import sys

import pytest

from rankbind.launchers import openmpi_binding


@pytest.mark.skipif(sys.platform != "linux", reason="the daemon's command is read from /proc")
def test_a_daemon_without_arguments_is_read_without_an_error(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        cat.stdin.write(b"x")
        cat.stdout.read(1)  # now it has a command line
        intent = openmpi_binding.intent({"HOME": str(tmp_path)}, cat.pid)
    assert intent in ("default", "asked", "unknown")  # the system's MCA files decide

"""After the prefix or `init()`, and before `init()`, a program can still call MPI_Init."""

import pytest

from support.cluster import WITH_MPI, mpi_launcher
from support.local import RANKBIND, check_job, program, records, succeeded
from support.needs import need_modules

HOSTS = ["node01", "node01", "node02", "node02"]


@pytest.mark.parametrize("order", ["prefix", "init-first", "mpi-first"])
@pytest.mark.parametrize("name", WITH_MPI)
def test_mpi_init(cluster, tmp_path, name, order):
    need_modules("mpi4py")
    prefix = [RANKBIND, "run"] * (order == "prefix")
    result = succeeded(
        cluster.run(
            "login", *mpi_launcher(name, HOSTS), *prefix, *program("mpi_after", tmp_path, order)
        )
    )
    check_job(records(tmp_path), HOSTS)
    # Open MPI 4 says this, and sometimes hangs, if our PMIx client leaves before MPI's own.
    assert "A system call failed" not in result.stderr

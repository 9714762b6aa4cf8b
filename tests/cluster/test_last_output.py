"""Hydra's mpiexec exits at a rank's abort, and drops the output that is still on its way.

On a busy cluster, the proxy that carries a rank's output may be slow, and so may its link to
mpiexec. These tests make that certain, by holding up one of the two for a while.
"""

import pytest

from support.cluster import MPIS, NODES
from support.local import RANKBIND

HOSTS = NODES[:2]
# The commands that begin and end each delay. The proxy is the parent of the task's shell.
DELAYS = {
    "proxy": ("kill -STOP $PPID", "kill -CONT $PPID"),
    "link": (
        "nft 'add table ip slow; add chain ip slow out { type filter hook output priority 0; };"
        "add rule ip slow out ip daddr login drop'",
        "nft delete table ip slow",
    ),
}
# The task's shell becomes rankbind. Its helper in the background holds none of the rank's streams.
TASK = """
cd {folder}
if [ $PMI_RANK = {rank} ]; then
    (until [ -e started.0 ] && [ -e started.1 ]; do sleep 0.02; done
     {begin} && touch delayed; sleep 2; {end}) <&- >&- 2>&- &
fi
exec "$@"
"""
# Rank 1 prints its last words and fails, while rank 0 would go on waiting.
SCRIPT = """
touch started.$RANK
[ $RANK = 1 ] || exec sleep 600
until [ -e delayed ]; do sleep 0.02; done
echo the last step; echo the reason >&2; exit 3
"""


def crash(cluster, folder, name, delay, rank, *flags):
    begin, end = DELAYS[delay]
    task = ["sh", "-c", TASK.format(folder=folder, rank=rank, begin=begin, end=end), "-"]
    command = [RANKBIND, "run", *flags, "sh", "-c", SCRIPT]
    result = cluster.run("login", *MPIS[name].on(HOSTS), *task, *command)
    assert result.returncode == 3
    assert result.stdout == "the last step\n"
    assert "the reason" in result.stderr
    return result


@pytest.mark.parametrize("name", ["mpich4", "mpich5", "intel"])
def test_a_failed_ranks_output_arrives(cluster, tmp_path, name):
    crash(cluster, tmp_path, name, "proxy", 1)


@pytest.mark.parametrize("name", ["mpich4", "mpich5"])
@pytest.mark.parametrize("rank", [0, 1], ids=["leader", "culprit"])
def test_the_verdict_and_the_culprits_output_arrive(cluster, tmp_path, name, rank):
    result = crash(cluster, tmp_path, name, "proxy", rank, "--watch")
    assert "rank 1 on node02 exited with status 3" in result.stderr


def test_a_verdict_that_is_held_up_on_the_network_arrives(broken_cluster, tmp_path):
    result = crash(broken_cluster, tmp_path, "mpich5", "link", 0, "--watch")
    assert "rank 1 on node02 exited with status 3" in result.stderr

"""`inspect` on a whole job: who is stuck, stopped or missing, and which host does not answer."""

import contextlib
import fcntl
import json
import os
import re
import signal
import sys
import tempfile

import pytest

from support import local
from support.cluster import MPIS, launcher_on
from support.local import PROGRAMS, RANKBIND, program
from support.needs import PROJECT, need, need_modules

A, B, C = "node01", "node02", "node03"
HOSTS = [A, A, B, B, C, C]
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
_SOURCE = (PROGRAMS / "waiting.py").read_text().splitlines()
LINE = 1 + next(n for n, text in enumerate(_SOURCE) if "the culprit's line" in text)


@pytest.fixture(autouse=True)
def _py_spy():
    need((local.BIN / "py-spy").exists(), "py-spy is not installed (pip install '.[stacks]')")


@pytest.fixture(scope="module")
def single_file():
    """rankbind for any user, on the system's Python, with no package and no py-spy."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        path = f"{folder}/rankbind.pyz"
        local.succeeded(local.run(sys.executable, PROJECT / "tools/build_pyz.py", path))
        yield ["/usr/bin/python3", "-I", "-S", path]


@contextlib.contextmanager
def waiting(cluster, folder, launcher, ranks, culprit, *mode):
    """The job's ranks, once they wait."""
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job = cluster.start("login", *launcher, *program("waiting", folder, culprit, *mode))
        try:
            yield local.wait_for_records(folder, ranks)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)
            local.finish(job)


def of_rank(records, number):
    return next(record for record in records if record["env"]["SLURM_PROCID"] == str(number))


def inspect(cluster, *flags, host="login", before=()):
    result = cluster.run(host, *before, RANKBIND, "inspect", "--json", *flags)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    about_progress = ("rank-stuck", "rank-missing", "all-stuck", "host-lost")
    found = [finding for finding in report["findings"] if finding["code"] in about_progress]
    assert bool(result.returncode) == bool(report["findings"])
    return found, report["ranks"]


def blamed(findings):
    return [(finding["code"], finding["ranks"]) for finding in findings]


def test_a_slurm_job_from_the_login_node(cluster, tmp_path):
    with waiting(cluster, tmp_path, launcher_on("srun", HOSTS), 6, 3) as records:
        job = records[0]["env"]["SLURM_JOB_ID"]
        (stuck,), ranks = inspect(cluster, "--job", job)
        text = cluster.run("login", RANKBIND, "inspect", "--job", job).stdout
    assert [(rank["rank"], rank["host"], rank["job"]) for rank in ranks] == [
        (number, host, 0) for number, host in enumerate(HOSTS)
    ]
    assert blamed([stuck]) == [("rank-stuck", [3])]
    assert (stuck["file"], stuck["line"]) == (str(PROGRAMS / "waiting.py"), LINE)
    odd = rf"^rank 3 on node02 +load_batch \(waiting.py:{LINE}\) +asleep\n"
    assert re.search(odd + r"ranks 0-2, 4-5 +all_reduce \(waiting.py:\d+\)$", text, re.MULTILINE)
    assert "fine" not in text


def test_another_job_on_the_node_is_left_out(cluster, tmp_path_factory):
    srun = ["srun", "-w", A, "-n2"]
    with (
        waiting(cluster, tmp_path_factory.mktemp("a"), srun, 2, 0),
        waiting(cluster, tmp_path_factory.mktemp("b"), srun, 2, 1) as records,
    ):
        found, ranks = inspect(cluster, "--job", records[0]["env"]["SLURM_JOB_ID"])
    assert sorted(rank["pid"] for rank in ranks) == sorted(record["pid"] for record in records)
    assert blamed(found) == [("rank-stuck", [1])]


def test_stopped_and_missing_ranks(cluster, tmp_path):
    with waiting(cluster, tmp_path, launcher_on("srun", HOSTS), 6, -1) as records:
        job, stopped = records[0]["env"]["SLURM_JOB_ID"], of_rank(records, 2)
        assert inspect(cluster, "--job", job)[0] == []  # all wait alike: nobody is blamed
        cluster.sh(B, f"kill -STOP {stopped['pid']}")
        try:
            (found,), ranks = inspect(cluster, "--job", job)
            cluster.sh(B, re.search("`(.*?)`", found["fix"])[1])
            cluster.sh(C, f"kill {of_rank(records, 4)['pid']} {of_rank(records, 5)['pid']}")
            (lost,), _ = inspect(cluster, "--job", job)
        finally:
            cluster.run(B, "kill", "-CONT", stopped["pid"])
    assert (blamed([found]), ranks[2]["state"]) == ([("rank-stuck", [2])], "stopped")
    assert (blamed([lost]), lost["hosts"]) == ([("rank-missing", [4, 5])], [C])


@pytest.mark.parametrize("name", ["openmpi4", "mpich5"])
def test_hosts_through_an_mpirun_and_one_that_does_not_answer(cluster, tmp_path, name):
    mpi = MPIS[name]
    before = ["env", *(f"{key}={value}" for key, value in mpi.variables.items())]
    with waiting(cluster, tmp_path, mpi.on([A, B]), 2, 1):
        found, _ = inspect(cluster, "--via", mpi.program, "--hosts", "node0[1-2]", before=before)
        lost, ranks = inspect(
            cluster, "--via", mpi.program, "--hosts", f"{A},node09", before=before
        )
    assert blamed(found) == [("rank-stuck", [1])]
    assert [(finding["code"], finding["hosts"]) for finding in lost] == [("host-lost", ["node09"])]
    assert [rank["host"] for rank in ranks] == [A]


def test_a_torch_rank_that_waits_for_its_loader_worker(cluster, tmp_path):
    local_job = [RANKBIND, "run", "--per-node", 2]
    with waiting(cluster, tmp_path, local_job, 2, 1, "torch"):
        (stuck,), ranks = inspect(cluster)
    assert (stuck["ranks"], stuck["line"]) == ([1], LINE)
    assert "all_reduce" in [frame["function"] for frame in ranks[0]["stack"]]


def test_without_stacks_it_says_what_was_not_checked(cluster, tmp_path):
    """Two ranks of a program that is not Python, of a job of four."""
    ranks = [
        local.start(
            "sleep", 300, env={"RANK": n, "WORLD_SIZE": 4, "MASTER_PORT": os.getpid() % 60000 + 1}
        )
        for n in (0, 1)
    ]
    with local.running(ranks[0]), local.running(ranks[1]):
        text = " ".join(local.rankbind("inspect", ranks[0].pid, ranks[1].pid).stdout.split())
        ranks[1].send_signal(signal.SIGSTOP)
        stopped = local.rankbind("inspect", ranks[0].pid, ranks[1].pid)
        ranks[1].send_signal(signal.SIGCONT)
    assert "Not checked: the progress of ranks 0-1, as the program is not a Python" in text
    assert "Not checked: ranks 2-3; --job or --hosts" in text
    assert (stopped.returncode, "rank 1 on" in stopped.stdout) == (1, True)


def test_root_looks_at_another_users_job(cluster, tmp_path):
    job = cluster.start(A, *AS_NOBODY, "env", "RANK=0", "WORLD_SIZE=1", "sleep", 300)
    (rank,) = local.wait_until(
        lambda: inspect(cluster, "--user", "nobody", host=A)[1], "the rank to start"
    )
    try:
        assert inspect(cluster, host=A)[1] == []
        via = ["--via", MPIS["mpich5"].program, "--hosts", A]
        assert [r["pid"] for r in inspect(cluster, "--user", "nobody", *via)[1]] == [rank["pid"]]
    finally:
        cluster.run(A, "kill", rank["pid"])
        local.finish(job)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--job", "99999"], "no job 99999"),
        (["--job", "1;x"], "not a Slurm job's id"),
        (["--job", "1", "7"], "exclude"),
        (["--user", "no-such-user"], "no user"),
        (["--hosts", "node[2-"], "node[2-"),
    ],
)
def test_bad_requests(cluster, flags, words):
    local.refused(cluster.run("login", RANKBIND, "inspect", *flags), 2, words)


def test_a_watched_job_needs_no_py_spy(cluster, tmp_path, single_file):
    need_modules("torch")
    watched = [*launcher_on("srun", [A, B]), RANKBIND, "run", "--watch"]
    with waiting(cluster, tmp_path, watched, 2, 1, "torch") as records:
        command = [*single_file, "inspect", "--json", "--job", records[0]["env"]["SLURM_JOB_ID"]]

        def report():
            found = json.loads(cluster.run("login", *command, env={"PATH": "/usr/bin"}).stdout)
            return [f["line"] for f in found["findings"]] == [LINE] and found

        found = local.wait_until(report, "the stall to be seen")
    assert blamed(found["findings"]) == [("rank-stuck", [1])]
    assert [(rank["name"][:6], rank["stack_from"]) for rank in found["ranks"]] == [
        ("python", "watcher")
    ] * 2


def test_root_looks_at_another_users_slurm_job(cluster, single_file):
    srun = [*AS_NOBODY, *launcher_on("srun", [A, B]), "--chdir=/"]
    job = cluster.start("login", *srun, "sh", "-c", "echo $SLURM_JOB_ID; exec sleep 300")
    number, _ = job.stdout.readline().strip(), job.stdout.readline()
    try:
        text = cluster.run(
            "login", *single_file, "inspect", "--job", number, env={"PATH": "/usr/bin"}
        )
    finally:
        cluster.sh("login", f"scancel {number}")
        local.finish(job)
    assert "2 ranks of sleep on 2 hosts (slurm)" in text.stdout, text.stdout + text.stderr
    assert "as py-spy is not installed" in " ".join(text.stdout.split())


def test_hosts_are_asked_in_groups_and_a_hung_one_is_named(broken_cluster, tmp_path):
    """With two launchers at a time, as a large job has 32, and a shorter wait."""
    cluster = broken_cluster
    scaled_down = (
        "import sys; from rankbind.diagnose.inspect import remote;"
        "from rankbind.cli.main import main;"
        "remote._AT_ONCE, remote._ALLOWANCE = 2, 15; sys.exit(main())"
    )
    with waiting(cluster, tmp_path, launcher_on("srun", [A, B, C]), 3, 0) as records:
        job = records[0]["env"]["SLURM_JOB_ID"]
        cluster.sh(C, "kill -STOP $(cat /run/slurmd.pid)")
        try:
            result = cluster.run(
                "login", sys.executable, "-c", scaled_down, "inspect", "--json", "--job", job
            )
        finally:
            cluster.sh(C, "kill -CONT $(cat /run/slurmd.pid)")
    report = json.loads(result.stdout)
    assert [rank["host"] for rank in report["ranks"]] == [A, B]
    lost = [(f["code"], f["hosts"]) for f in report["findings"] if f["code"] == "host-lost"]
    assert (result.returncode, lost) == (3, [("host-lost", [C])])
    assert not any(finding["ranks"] for finding in report["findings"])


def test_every_job_at_once_and_each_user_sees_what_they_may(cluster, tmp_path, single_file):
    srun = [*AS_NOBODY, *launcher_on("srun", [C]), "--chdir=/"]
    other = cluster.start("login", *srun, "sh", "-c", "echo $SLURM_JOB_ID; exec sleep 300")
    number = other.stdout.readline().strip()

    def jobs(which, *flags, before=()):
        command = [*before, *single_file, "inspect", "--json", "--job", which, *flags]
        found = json.loads(cluster.run("login", *command, env={"PATH": "/usr/bin"}).stdout)["jobs"]
        return {(job["id"], job["user"], job["ranks"]) for job in found}

    try:
        with waiting(cluster, tmp_path, launcher_on("srun", [A, B]), 2, 1) as records:
            own = records[0]["env"]["SLURM_JOB_ID"]
            assert jobs("all") == {(own, "root", 2), (number, "nobody", 1)}
            assert jobs("all", "--user", "root") == {(own, "root", 2)}
            assert jobs("all", before=AS_NOBODY) == {(number, "nobody", 1)}
            named = jobs(f"{own},{number},99999", before=AS_NOBODY)
            assert named == {(own, "root", 0), (number, "nobody", 1), ("99999", None, 0)}
            text = cluster.run("login", RANKBIND, "inspect", "--job", "all", "--user=root").stdout
    finally:
        cluster.sh("login", f"scancel {number}")
        local.finish(other)
    assert re.search(rf"^{own} +root +2 +2 +rank-stuck .*rank 1 on node02", text, re.MULTILINE)

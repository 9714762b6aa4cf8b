"""Each fault ends in a working job, or in an error that names the cause. None leaves a process."""

import os
import pty

import pytest

from support import local
from support.cluster import LAUNCHERS, MPIS, NODES, launcher_on, shell
from support.local import RANKBIND, check_job, finish, program, records, succeeded

A, B, C = NODES
PORT = 23456


def probe(folder, *flags):
    folder.mkdir(exist_ok=True)
    return [RANKBIND, "run", *flags, *program("probe", folder, "connect")]


def before(script, *command):
    """Run `script`, in which $r is the rank, and then become the command."""
    rank = "r=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}}"
    return ["bash", "-c", f'{rank}; {script}; exec "$@"', "-", *command]


def by_hand(cluster, host, rank, size, folder, *flags):
    env = {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": A, "MASTER_PORT": PORT}
    return cluster.start(host, *probe(folder, *flags), env=env)


def wait_for_guests(cluster, count):
    """Until the roll call has acknowledged them: only then has it sent two segments each."""
    listing = f"ss -Htin state established sport = :{PORT}"
    local.wait_until(
        lambda: cluster.sh(A, listing).count("data_segs_out:2 ") == count, "the guests"
    )


def failed(result, *words):
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    for word in words:
        assert word in result.stderr, result.stderr


def kill_rankbind(cluster, host):
    (pid,) = cluster.sh(host, "ps -C rankbind -o pid=").split()
    cluster.sh(host, f"kill -KILL {pid}")


@pytest.mark.parametrize("late", [0, 1])
@pytest.mark.parametrize("name", ["srun", "openmpi5", "mpich4"])
def test_a_late_rank_is_awaited(cluster, tmp_path, name, late):
    succeeded(
        cluster.run(
            "login",
            *launcher_on(name, [A, B]),
            *before(f"sleep $((r == {late}))", *probe(tmp_path)),
        )
    )
    check_job(records(tmp_path), [A, B])


@pytest.mark.parametrize(("gone", "named"), [(0, "rank 0"), (1, "rank 1 of 2")])
@pytest.mark.parametrize("name", ["srun", "openmpi4", "mpich5", "intel"])
def test_a_rank_that_never_comes_is_named(cluster, tmp_path, name, gone, named):
    script = f"[ $r != {gone} ] || {{ until [ -e {tmp_path}/over ]; do sleep 0.1; done; exit; }}"
    waiting = [
        "bash",
        "-c",
        f'"$@"; s=$?; touch {tmp_path}/over; exit $s',
        "-",
        *probe(tmp_path, "--timeout", 1),
    ]
    failed(
        cluster.run("login", *launcher_on(name, [A, B]), *before(script, *waiting)),
        "gave up",
        named,
    )


def test_a_rank_that_dies_before_the_roll_call_is_named_with_its_host(cluster, tmp_path):
    command = before("[ $r != 2 ] || exit 1", *probe(tmp_path, "--timeout", 3))
    failed(cluster.run("login", *launcher_on("srun", NODES), *command), "rank 2 of 3 on node03")


@pytest.mark.parametrize(
    ("victim", "cause"), [(B, "rank 1 on node02 died"), (A, "lost rank 0 at node01")]
)
def test_a_death_during_the_roll_call(cluster, tmp_path, victim, cause):
    ranks = {host: by_hand(cluster, host, rank, 4, tmp_path) for rank, host in enumerate(NODES)}
    wait_for_guests(cluster, 2)
    kill_rankbind(cluster, victim)
    finish(ranks.pop(victim))
    for process in ranks.values():
        failed(finish(process), cause)


def test_a_partition_during_the_roll_call(broken_cluster, tmp_path):
    ranks = [by_hand(broken_cluster, host, rank, 3, tmp_path) for rank, host in enumerate((A, B))]
    wait_for_guests(broken_cluster, 1)
    broken_cluster.sh("switch", "ip link set node01 nomaster")
    failed(finish(ranks[0]), "rank 1 on node02 died or was cut off")
    failed(finish(ranks[1]), "lost rank 0 at node01", "no longer answers")


def test_a_partition_that_swallows_a_message_in_flight(broken_cluster, tmp_path):
    """The 55-byte packet is the roll call's `ok`, which so is never acknowledged."""
    chain = "add table inet t; add chain inet t c { type filter hook input priority 0; }"
    broken_cluster.sh(B, shell("nft", f"{chain}; add rule inet t c ip length 55 drop"))
    ranks = [by_hand(broken_cluster, host, rank, 3, tmp_path) for rank, host in enumerate((A, B))]
    failed(finish(ranks[0]), "rank 1 on node02 died or was cut off")


def test_a_partition_from_the_start(broken_cluster, tmp_path):
    rule = (
        f"add table inet t; add chain inet t c {{ type filter hook input priority 0; }}; add rule "
        f"inet t c tcp dport {PORT} drop"
    )
    broken_cluster.sh(A, shell("nft", rule))
    ranks = [
        by_hand(broken_cluster, host, rank, 2, tmp_path, "--timeout", 1)
        for rank, host in enumerate((A, B))
    ]
    failed(finish(ranks[0]), "rank 1 of 2")
    failed(finish(ranks[1]), "firewall")


@pytest.mark.parametrize("manner", ["silent", "talks"])
def test_strangers_on_our_ports_are_passed_over_and_told_nothing(broken_cluster, tmp_path, manner):
    stranger = broken_cluster.start(A, *program("stranger", tmp_path, manner, *range(21000, 21007)))
    local.wait_for_records(tmp_path, 1)
    srun = launcher_on("srun", [A, B])
    succeeded(
        broken_cluster.run("login", *srun, *probe(tmp_path / "job", "--port-range", "21000-21007"))
    )
    assert records(tmp_path / "job")[1]["env"]["MASTER_PORT"] == "21007"
    result = broken_cluster.run(
        "login", *srun, *probe(tmp_path / "job"), env={"MASTER_PORT": 21000}
    )
    assert result.stderr.count("MASTER_PORT=21000: cannot listen") == 2, result.stderr
    assert len(records(tmp_path)) == 1
    broken_cluster.down()
    finish(stranger)


def test_garbage_neither_stops_nor_joins_the_job(broken_cluster, tmp_path):
    host = by_hand(broken_cluster, A, 0, 2, tmp_path / "job")
    heckler = broken_cluster.start(C, *program("heckler", tmp_path, A, PORT))
    assert set(local.wait_for_records(tmp_path, 1)[0]["answers"]) == {""}
    succeeded(finish(by_hand(broken_cluster, B, 1, 2, tmp_path / "job")))
    succeeded(finish(host))
    check_job(records(tmp_path / "job"), [A, B])
    broken_cluster.down()
    finish(heckler)


def test_several_steps_of_one_allocation_at_once(cluster, tmp_path):
    steps = [
        shell("srun", "--overlap", "-n2", *probe(tmp_path / str(n), "--port-range", "21100-21107"))
        for n in range(4)
    ]
    cluster.batch(tmp_path, ["-N2", "-n2"], " & ".join([*steps, "wait"]))
    for number in range(4):
        check_job(records(tmp_path / str(number)), [A, B])


@pytest.mark.parametrize("hosts", [[A, A], [A, B]], ids=["one host", "two hosts"])
@pytest.mark.parametrize("name", MPIS)
def test_several_mpiruns_at_once(cluster, tmp_path, name, hosts):
    def job(number):
        folder = tmp_path / str(number)
        command = before("sleep 0.$((r * 4))", *probe(folder))  # so that the roll calls overlap
        # Open MPI 4's own daemons race for a shared temporary folder.
        own_tmp = ["--mca", "orte_tmpdir_base", f"/var/tmp/{number}"] * (name == "openmpi4")
        return cluster.start(A, *MPIS[name].on(hosts), *own_tmp, *command)

    for process in [job(number) for number in range(3)]:
        succeeded(finish(process))
    for number in range(3):
        check_job(records(tmp_path / str(number)), hosts)


def test_a_requeued_job(cluster, tmp_path):
    first = shell("srun", RANKBIND, "run", *program("probe", tmp_path, "wait"))
    script = (
        f'if [ -z "$SLURM_RESTART_COUNT" ]; then exec {first}; fi; '
        f"{shell('srun', *probe(tmp_path / 'again'))}"
    )
    job = cluster.sbatch(tmp_path, ["-N2", "-n2", "--requeue"], f"trap 'exit' TERM; {script}")
    local.wait_for_records(tmp_path, 2)
    cluster.sh("login", f"scontrol requeue {job}")
    cluster.finish_requeued(job, tmp_path)
    check_job(records(tmp_path / "again"), [A, B])


@pytest.mark.parametrize("name", LAUNCHERS)
def test_two_runs_in_a_row_in_one_script(cluster, tmp_path, name):
    script = " && ".join(
        shell(*probe(tmp_path / str(number), "--timeout", 60)) for number in range(3)
    )
    succeeded(
        cluster.run("login", *launcher_on(name, [A, A, B, B]), "bash", "-c", f"{script} && true")
    )
    for number in range(3):
        check_job(records(tmp_path / str(number)), [A, A, B, B])


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ([(0, 3), (1, 3), (1, 3)], "duplicate rank 1"),
        ([(0, 3), (1, 3), (2, 4)], "disagree on the job's size"),
    ],
)
def test_contradicting_ranks_all_fail(cluster, tmp_path, claims, cause):
    ranks = [
        by_hand(cluster, host, *claim, tmp_path)
        for host, claim in zip((A, B), claims, strict=False)
    ]
    wait_for_guests(cluster, 1)
    for process in [by_hand(cluster, C, *claims[2], tmp_path), *ranks]:
        failed(finish(process), cause, "node03")


@pytest.mark.parametrize("name", ["srun", "mpich4"])
def test_a_stale_rank_from_the_outer_shell(cluster, tmp_path, name):
    command = [*launcher_on(name, [A, B]), *probe(tmp_path)]
    result = succeeded(cluster.run("login", *command, env={"RANK": 0}))
    assert result.stderr.count("[stale-variable]: RANK=0 is ignored") == 1
    check_job(records(tmp_path), [A, B])
    for size in (1, 8):
        result = cluster.run(
            "login", *command, env={"RANK": 0, "WORLD_SIZE": size, "LOCAL_RANK": 0}
        )
        assert result.stderr.count(f"RANK=0 and WORLD_SIZE={size}") == 2, result.stderr


def test_what_is_typed_into_srun_pty_bash_runs_alone_and_its_steps_do_not(cluster, tmp_path):
    controller, terminal = pty.openpty()
    shell_step = ["srun", "-N2", "-n2", "--pty", "bash", "--norc"]
    process = cluster.start("login", *shell_step, stdin=terminal, stdout=terminal)
    inner = shell("srun", "--overlap", *probe(tmp_path / "step"))
    (tmp_path / "typed").write_text(f"{shell(*probe(tmp_path))}; {inner}; exit\n")
    os.read(controller, 1)  # the prompt
    os.write(controller, f". {tmp_path}/typed\n".encode())
    finish(process)
    os.close(controller)
    os.close(terminal)
    assert [rank["env"]["WORLD_SIZE"] for rank in records(tmp_path)] == ["1"]
    check_job(records(tmp_path / "step"), [A, B])


def rewrite_hosts(cluster, host, expression):
    cluster.sh(host, f"text=$(sed -E '{expression}' /etc/hosts); echo \"$text\" > /etc/hosts")


def interfaces(folder):
    return [rank["env"].get("GLOO_SOCKET_IFNAME") for rank in records(folder)]


@pytest.mark.parametrize("name", ["srun", "mpich5"])
def test_own_names_that_resolve_to_loopback(broken_cluster, tmp_path, name):
    for host in (A, B):
        rewrite_hosts(broken_cluster, host, f"s/.* {host}$/127.0.1.1 {host}/")
    succeeded(broken_cluster.run("login", *launcher_on(name, [A, B]), *probe(tmp_path)))
    check_job(records(tmp_path), [A, B])
    assert interfaces(tmp_path) == ["eth0", "eth0"]


def test_a_name_that_does_not_resolve(broken_cluster, tmp_path):
    rewrite_hosts(broken_cluster, B, f"/{A}/d")
    succeeded(broken_cluster.run("login", *launcher_on("mpich5", [A, B]), *probe(tmp_path)))
    assert {rank["env"]["MASTER_ADDR"] for rank in records(tmp_path)} == {"10.77.0.11"}
    result = broken_cluster.run(
        "login", *launcher_on("srun", [A, B]), *probe(tmp_path, "--timeout", 1)
    )
    failed(result, "the name node01 does not resolve")


@pytest.mark.parametrize(
    ("name", "setting", "address"),
    [
        ("srun", {"RANKBIND_HOST_SUFFIX": "-ib"}, "node01-ib"),
        ("srun", {"MASTER_ADDR": "node01-ib"}, "node01-ib"),
        ("srun", {"RANKBIND_INTERFACE": "ib0"}, "10.78.0.1"),
        ("mpich5", {"RANKBIND_INTERFACE": "ib0"}, "10.78.0.1"),
    ],
)
def test_hosts_with_two_networks(broken_cluster, tmp_path, name, setting, address):
    peer = (broken_cluster.state / f"{B}.pid").read_text().strip()
    own = (broken_cluster.state / f"{A}.pid").read_text().strip()
    link = [
        "ip",
        "link",
        "add",
        "ib0",
        "netns",
        own,
        "type",
        "veth",
        "peer",
        "name",
        "ib0",
        "netns",
        peer,
    ]
    succeeded(local.run(*link, env={"PATH": "/usr/sbin:/usr/bin"}))
    for number, host in enumerate((A, B), 1):
        broken_cluster.sh(host, f"ip address add 10.78.0.{number}/24 dev ib0; ip link set ib0 up")
        broken_cluster.sh(host, "echo 10.78.0.1 node01-ib >> /etc/hosts")
    succeeded(
        broken_cluster.run("login", *launcher_on(name, [A, B]), *probe(tmp_path), env=setting)
    )
    assert {rank["env"]["MASTER_ADDR"] for rank in records(tmp_path)} == {address}
    assert interfaces(tmp_path) == ["ib0", "ib0"]


@pytest.mark.parametrize("address", [A, "fd77::1"])
def test_ipv6_only(broken_cluster, tmp_path, address):
    for number, host in enumerate((A, B), 1):
        broken_cluster.sh(
            host, f"ip -4 address flush dev eth0; ip address add fd77::{number}/64 dev eth0 nodad"
        )
        rewrite_hosts(broken_cluster, host, r"s/10.77.0.1([12])/fd77::\1/")
    flags = ["--nnodes", 2, "--master-addr", address, "--node-rank"]
    for process in [
        broken_cluster.start(host, *probe(tmp_path, *flags, n)) for n, host in enumerate((A, B))
    ]:
        succeeded(finish(process))
    check_job(records(tmp_path), [A, B])


@pytest.mark.parametrize("name", ["srun", "openmpi5", "mpich4"])
def test_localhost_across_nodes(cluster, tmp_path, name):
    command = ["env", "MASTER_ADDR=localhost", *probe(tmp_path)]
    failed(
        cluster.run("login", *launcher_on(name, [A, B]), *command),
        "MASTER_ADDR=localhost is a loopback",
    )


@pytest.mark.parametrize("naming", ["box$r", "same"])
@pytest.mark.parametrize("name", LAUNCHERS)
def test_containers_with_their_own_host_names(cluster, tmp_path, name, naming):
    command = [
        "unshare",
        "--uts",
        *before(f"export REAL=$(hostname); hostname {naming}", *probe(tmp_path)),
    ]
    succeeded(cluster.run("login", *launcher_on(name, [A, A, B, B]), *command))
    check_job([rank | {"host": rank["env"]["REAL"]} for rank in records(tmp_path)], [A, A, B, B])


@pytest.mark.parametrize("command", [["torchrun", "train.py"], ["--per-node", 2, "true"]])
def test_two_agents_on_one_host(cluster, tmp_path, command):
    (tmp_path / "torchrun").touch(0o755)
    run = ["env", f"PATH={tmp_path}:/usr/bin", RANKBIND, "run", *command]
    failed(
        cluster.run("login", *launcher_on("srun", [A, A, B, B]), *run),
        "two agents of one job on one host",
    )


@pytest.mark.parametrize(("hosts", "listens_on"), [([A, A], "127.0.0.1"), ([A, B], "*")])
def test_a_one_host_job_listens_on_loopback_alone(cluster, tmp_path, hosts, listens_on):
    script = f"until [ $r = 0 -o -e {tmp_path}/go ]; do sleep 0.05; done"
    job = cluster.start("login", *launcher_on("srun", hosts), *before(script, *probe(tmp_path)))
    line = local.wait_until(
        lambda: cluster.sh(A, "ss -Hltnp | grep rankbind || true"), "the roll call"
    )
    (tmp_path / "go").touch()
    succeeded(finish(job))
    assert line.split()[3].rpartition(":")[0] == listens_on

"""Under each real launcher, every rank's exports match where it really ran."""

import sys

import pytest

from rankbind.base import hostlist
from support import local
from support.cluster import LAUNCHERS, MPIS, launcher_on, shell
from support.local import RANKBIND, check_disjoint, check_job, program, records, succeeded

A, B, C = "node01", "node02", "node03"
LAYOUTS = {
    "one host": ([A, A], A),
    "block": ([A, A, B, B], A),
    "cyclic": ([A, B, A, B], A),
    "uneven": ([A, A, B, C], A),
    "crowded": ([A, A, A, B], A),
    "from the login host": ([C, C, B, B], "login"),
}


def probe(folder, *flags):
    return [RANKBIND, "run", *flags, *program("probe", folder, "connect")]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", MPIS)
def test_mpirun(cluster, tmp_path, name, layout):
    hosts, origin = LAYOUTS[layout]
    result = succeeded(cluster.run(origin, *MPIS[name].on(hosts), *probe(tmp_path)))
    ranks = records(tmp_path)
    check_job(ranks, hosts)
    if layout != "crowded":
        check_disjoint(ranks)
        assert result.stderr.count("rankbind:") == 1, result.stderr
    assert not any("GLOO_SOCKET_IFNAME" in rank["env"] for rank in ranks)


@pytest.mark.parametrize("name", MPIS)
def test_mpirun_inside_sbatch(cluster, tmp_path, name):
    cluster.batch(
        tmp_path,
        ["-N2", "--ntasks-per-node=2"],
        shell(*MPIS[name].command("-n", 4), *probe(tmp_path)),
    )
    check_job(records(tmp_path), [A, A, B, B])
    check_disjoint(records(tmp_path))


@pytest.mark.parametrize(
    ("flags", "hosts"),
    [
        ("-w node02 -n2", [B, B]),
        ("-N2 --ntasks-per-node=2", [A, A, B, B]),
        ("-N2 --ntasks-per-node=2 -m cyclic", [A, B, A, B]),
        ("-N2 --ntasks-per-node=2 --mpi=pmi2", [A, A, B, B]),
        ("-N2 --ntasks-per-node=2 --mpi=pmix", [A, A, B, B]),
        ("-N2 -n4", [A, A, A, B]),
        ("-N3 -n4", [A, A, B, C]),
        ("-n4 -m arbitrary -w node03,node01,node02,node03", [C, A, B, C]),
    ],
)
def test_srun(cluster, tmp_path, flags, hosts):
    succeeded(cluster.run("login", "srun", *flags.split(), *probe(tmp_path)))
    check_job(records(tmp_path), hosts)


def test_srun_on_part_of_an_allocation(cluster, tmp_path):
    script = shell("srun", "-N2", "-n4", "-w", "node[02-03]", *probe(tmp_path))
    cluster.batch(tmp_path, ["-N3", "--ntasks-per-node=2"], script)
    check_job(records(tmp_path), [B, B, C, C])


def test_heterogeneous_step(cluster, tmp_path):
    succeeded(
        cluster.run(
            "login",
            "srun",
            "-n1",
            "-w",
            C,
            ":",
            "-n2",
            "-w",
            A,
            ":",
            "-n1",
            "-w",
            B,
            *probe(tmp_path),
        )
    )
    check_job(records(tmp_path), [C, A, A, B])


def test_an_salloc_shell_is_alone(cluster, tmp_path):
    succeeded(cluster.run("login", "salloc", "-N2", "-n4", *probe(tmp_path)))
    assert [(rank["host"], rank["env"]["WORLD_SIZE"]) for rank in records(tmp_path)] == [
        ("login", "1")
    ]


@pytest.mark.parametrize("name", LAUNCHERS)
def test_one_process_per_node_starts_that_nodes_ranks(cluster, tmp_path, name):
    succeeded(cluster.run("login", *launcher_on(name, [A, B]), *probe(tmp_path, "--per-node", 2)))
    ranks = records(tmp_path)
    check_job(ranks, [A, A, B, B])
    check_disjoint(ranks)
    assert {"PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"}.isdisjoint(ranks[0]["env"])


@pytest.mark.parametrize("name", LAUNCHERS)
def test_init_needs_no_prefix(cluster, tmp_path, name):
    code = "import rankbind, runpy, sys; rankbind.init(); sys.path.insert(0, sys.argv.pop(1));"
    command = [
        sys.executable,
        "-c",
        code + "runpy.run_module('probe')",
        local.PROGRAMS,
        tmp_path,
        "connect",
    ]
    succeeded(cluster.run("login", *launcher_on(name, [A, A, B, B]), *command))
    check_job(records(tmp_path), [A, A, B, B])
    check_disjoint(records(tmp_path))


@pytest.mark.parametrize("name", ["openmpi4", "openmpi5"])
@pytest.mark.parametrize("origin", [A, "login"])
@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ([], False),
        (["--map-by", "node"], False),
        (["--bind-to", "core"], True),
        (["--map-by", "slot:PE=2"], True),
    ],
)
def test_open_mpis_default_binding_is_replaced_and_a_request_kept(
    cluster, tmp_path, name, origin, flags, kept
):
    result = succeeded(cluster.run(origin, *MPIS[name].on([A]), *flags, *probe(tmp_path)))
    assert ("kept the requested binding" in result.stderr) == kept
    assert (records(tmp_path)[0]["env"]["OMP_NUM_THREADS"] == "1") == ("--bind-to" in flags)


@pytest.mark.parametrize("name", ["openmpi4", "openmpi5"])
def test_a_binding_in_open_mpis_own_settings_file_is_a_request(cluster, tmp_path, name):
    for folder, key in (
        (".openmpi", "hwloc_base_binding_policy"),
        (".prte", "hwloc_default_binding_policy"),
    ):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mca-params.conf").write_text(f"{key} = core\n")
    result = cluster.run(A, *MPIS[name].on([A]), *probe(tmp_path), env={"HOME": tmp_path})
    assert "kept the requested binding" in succeeded(result).stderr


@pytest.mark.parametrize("name", ["openmpi4", "openmpi5"])
def test_a_default_is_not_widened_beyond_what_slurm_granted(cluster, tmp_path, name):
    script = shell(*MPIS[name].command("-n", 2), *probe(tmp_path))
    cluster.batch(tmp_path, ["-N2", "--ntasks-per-node=1"], script)
    assert [rank["env"]["OMP_NUM_THREADS"] for rank in records(tmp_path)] == ["1", "1"]


def test_srun_inside_mpirun_is_the_nearer_launcher(cluster, tmp_path):
    inner = ["srun", "-w", "node[02-03]", "-n2"]
    succeeded(cluster.run(A, *MPIS["openmpi4"].on([A]), RANKBIND, "run", *inner, *probe(tmp_path)))
    check_job(records(tmp_path), [B, C])


def test_mpirun_inside_an_agents_worker_is_the_nearer_launcher(cluster, tmp_path):
    worker = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "TORCHELASTIC_RUN_ID": "none"}
    succeeded(cluster.run(A, *MPIS["mpich4"].on([A, B]), *probe(tmp_path), env=worker))
    check_job(records(tmp_path), [A, B])


@pytest.mark.parametrize(
    ("launcher", "renaming"),
    [
        (
            ["srun", "-N2", "--ntasks-per-node=2", "--mpi=pmix"],
            "PALS_RANKID=$PMIX_RANK PALS_APID=7",
        ),
        (
            ["srun", "-N2", "--ntasks-per-node=2", "--mpi=pmix"],
            "JSM_NAMESPACE_RANK=$PMIX_RANK JSM_NAMESPACE_SIZE=4",
        ),
        ("mpich4", "FLUX_TASK_RANK=$PMI_RANK FLUX_JOB_SIZE=4 FLUX_JOB_NNODES=2"),
        ("mpich4", "MV2_COMM_WORLD_RANK=$PMI_RANK MV2_COMM_WORLD_SIZE=4"),
        ("mpich4", "HOROVOD_RANK=$PMI_RANK HOROVOD_SIZE=4 MASTER_ADDR=node01"),
    ],
)
def test_other_launchers_variables_over_a_real_pmi_or_pmix_server(
    cluster, tmp_path, launcher, renaming
):
    """PALS's variables hold no world size, so that one must come from PMIx."""
    launcher = MPIS[launcher].on([A, A, B, B]) if isinstance(launcher, str) else launcher
    script = f'export {renaming}; unset ${{!SLURM@}} ${{!MPI_LOCAL@}}; exec "$@"'
    succeeded(cluster.run("login", *launcher, "bash", "-c", script, "-", *probe(tmp_path)))
    check_job(records(tmp_path), [A, A, B, B])


@pytest.mark.parametrize(
    "text",
    [
        "n[08-11]",
        "n[8-11]",
        "r[1-2]n[01-02]",
        "b2,a[3,1]",
        "a,a,b[1,1]",
        "x-[001-003,7],y",
        "n[099-101]",
        "n[0-1]x[9-10]",
    ],
)
def test_host_lists_agree_with_scontrol(cluster, text):
    assert (
        hostlist.expand(text)
        == cluster.sh("login", shell("scontrol", "show", "hostnames", text)).split()
    )

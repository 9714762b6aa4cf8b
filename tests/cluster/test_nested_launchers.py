"""Real launchers where the variables alone mislead: inherited, miscounted or cleaned away."""

import json
import sys

import pytest

from support import local
from support.cluster import MPIS, MVAPICH, PRTERUN, launcher_on, shell
from support.containers import apptainer_exec
from support.launches import words
from support.local import RANKBIND, check_disjoint, check_job, program, records, succeeded
from support.needs import need_modules

A, B, C = "node01", "node02", "node03"


def probe(folder, *flags):
    return [RANKBIND, "run", *flags, *program("probe", folder, "connect")]


def show(expression):
    """A command that prints something about its process's claim, in one write."""
    imports = "import os; from rankbind.base.options import Options; "
    imports += "from rankbind.launchers.resolve import resolve; "
    claim = "claim = resolve(os.environ, os.uname().nodename, Options(), os.getpid()); "
    return [sys.executable, "-c", f"{imports}{claim}os.write(1, f'{{{expression}}}\\n'.encode())"]


@pytest.mark.parametrize(
    "submitter",
    [
        ["srun", "-N2", "--ntasks-per-node=2"],
        ["srun", "-N2", "--ntasks-per-node=1"],
        "openmpi5",
        "mpich4",
    ],
    ids=["2 tasks a node", "1 task a node", "openmpi5", "mpich4"],
)
def test_the_script_of_a_job_that_a_rank_submitted_is_alone(cluster, tmp_path, submitter):
    launcher = MPIS[submitter].on([A, B]) if isinstance(submitter, str) else submitter
    steps = tmp_path / "steps"
    steps.mkdir()
    # These submitters have no prefix to remove the variable, which srun would take as a flag.
    step = shell("env", "-u", "SLURM_CPU_BIND", "srun", *probe(steps))
    script = f"{shell(RANKBIND, 'env', '--json')} && {step}"
    script = f"({script}); echo $? > {tmp_path}/s; mv {tmp_path}/s {tmp_path}/status"
    submit = shell(
        "sbatch", "-N2", "--ntasks-per-node=1", "-o", tmp_path / "output", "--wrap", script
    )
    first = f'[ "${{SLURM_PROCID}}${{PMIX_RANK}}${{PMI_RANK}}" != 0 ] || {submit}'
    succeeded(cluster.run("login", *launcher, "sh", "-c", first))
    shown, _ = json.JSONDecoder().raw_decode(cluster.wait_for_batch(tmp_path))
    assert (shown["role"], shown["world_size"]) == ("alone", 1)
    ranks = records(steps)
    assert len({rank["host"] for rank in ranks}) == 2
    check_job(ranks, [rank["host"] for rank in ranks])


def test_prterun_inside_salloc(cluster, tmp_path):
    salloc = ["salloc", "-N2", "--ntasks-per-node=2"]
    succeeded(cluster.run("login", *salloc, *PRTERUN.command("-n", 4), *probe(tmp_path)))
    check_job(records(tmp_path), [A, A, B, B])
    check_disjoint(records(tmp_path))


@pytest.mark.parametrize(
    ("origin", "flags", "kept"),
    [
        (A, [], False),
        ("login", [], False),
        (A, ["--bind-to", "core"], True),
        ("login", ["--bind-to", "core"], True),
        (A, ["taskset", "-c", "0"], True),
    ],
)
def test_prteruns_default_binding_is_replaced_and_a_request_kept(
    cluster, tmp_path, origin, flags, kept
):
    succeeded(cluster.run(origin, *PRTERUN.on([A]), *flags, *probe(tmp_path)))
    assert (records(tmp_path)[0]["env"]["OMP_NUM_THREADS"] == "1") == kept


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--rankfile"], f"rank 0={A} slot=0\nrank 1={B} slot=0\nrank 2={A} slot=1\n"),
        (["-mca", "rmaps", "seq", "--hostfile"], f"{A}\n{B}\n{A}\n"),
    ],
    ids=["rank file", "sequential"],
)
def test_open_mpi_4_with_a_host_for_each_rank(cluster, tmp_path, flags, text):
    (tmp_path / "hosts").write_text(text)
    mpirun = MPIS["openmpi4"].command("-n", 3, *flags, tmp_path / "hosts")
    succeeded(cluster.run("login", *mpirun, *probe(tmp_path)))
    check_job(records(tmp_path), [A, B, A])


@pytest.mark.parametrize("hosts", [[C, A], [C, B, A]], ids=["2 hosts", "3 hosts"])
@pytest.mark.parametrize("slurm", ["cluster", "slurm24"])
def test_a_heterogeneous_step_in_an_ordinary_allocation(request, tmp_path, slurm, hosts):
    parts = " : ".join(shell("-n1", "-w", host, *probe(tmp_path)) for host in hosts)
    salloc = ["salloc", "-N3", "-n3", "sh", "-c", f"srun {parts}"]
    succeeded(request.getfixturevalue(slurm).run("login", *salloc))
    check_job(records(tmp_path), hosts)


@pytest.mark.parametrize("mpi", [MPIS["mpich4"], MVAPICH], ids=["mpich4", "mvapich"])
def test_hydras_port_mode_is_refused_until_it_is_told_the_rest(cluster, tmp_path, mpi):
    mpiexec = [*mpi.on([A, B]), "-pmi-port"]
    result = cluster.run("login", *mpiexec, *probe(tmp_path))
    assert result.returncode
    assert "drop -pmi-port, or export PMI_SIZE and MASTER_ADDR" in result.stderr
    told = {"PMI_SIZE": 2, "MASTER_ADDR": A}
    succeeded(cluster.run("login", *mpiexec, *probe(tmp_path), env=told))
    check_job(records(tmp_path), [A, B])


@pytest.mark.parametrize("name", ["mpich4", "mpich5"])
def test_each_mpich_job_has_one_id(cluster, name):
    command = [*MPIS[name].on([A, B]), *show("claim.job_id")]
    first, second = (succeeded(cluster.run("login", *command)).stdout.split() for _ in range(2))
    assert first[0] == first[1] != second[0] == second[1]


@pytest.mark.parametrize("name", ["srun", "openmpi5", "mpich4"])
def test_a_container_that_cleans_several_tasks_variables_away_is_an_error(cluster, tmp_path, name):
    inside = [*apptainer_exec("--cleanenv"), *probe(tmp_path)]
    result = cluster.run("login", *launcher_on(name, [A, A]), *inside)
    assert result.returncode
    assert "has started 2 processes on node01, but no launcher's variables" in result.stderr


@pytest.mark.parametrize("name", ["srun", "openmpi5", "mpich4"])
@pytest.mark.parametrize("flag", ["--cleanenv", "--containall"])
def test_a_container_that_hides_how_many_tasks_there_are_is_an_error(cluster, tmp_path, name, flag):
    inside = [*apptainer_exec(flag), *probe(tmp_path)]
    result = cluster.run("login", *launcher_on(name, [A, B]), *inside)
    assert (bool(result.returncode), records(tmp_path)) == (True, [])
    assert "put `rankbind run` in front of the container's command" in result.stderr


def test_a_container_that_hides_its_caller_runs_where_no_launcher_shows(cluster, tmp_path):
    script = shell(*apptainer_exec("--containall"), *probe(tmp_path))
    assert "[hidden-launcher]" in cluster.batch(tmp_path, ["-n1"], script)
    assert [rank["env"]["WORLD_SIZE"] for rank in records(tmp_path)] == ["1"]


def test_a_clean_container_in_a_batch_script_is_simply_alone(cluster, tmp_path):
    script = shell(*apptainer_exec("--cleanenv"), *show("claim.role, claim.doubts"))
    assert cluster.batch(tmp_path, ["-n2"], script).strip() == "('alone', [])"


def test_an_agents_workers_with_a_cleaned_environment_are_refused(tmp_path):
    need_modules("torch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    result = local.run(*torchrun, "--no-python", "env", "-i", *probe(tmp_path))
    assert result.returncode
    assert "has started 2 processes" in result.stderr


@pytest.mark.parametrize(("flags", "granted"), [([], "1"), (["-pe", "mpi", 2], "2")])
def test_grid_engines_grant(gridengine, tmp_path, flags, granted):
    script = shell(*show("claim.allocation.granted_cpus(claim.hostname)"))
    assert gridengine.qsub(tmp_path, flags, script).split() == [granted]


@pytest.mark.parametrize(
    "variables",
    [
        "SUBMITIT_LOCAL_GLOBALID={} SUBMITIT_LOCAL_NTASKS=2 SUBMITIT_LOCAL_JOB_ID=77",
        "PMI_ID={} PMI_PORT=node01:1 MPIRUN_NPROCS=2 MPIRUN_ID=78 MV2_NUM_NODES_IN_JOB=1",
        "MF_PARALLEL_NODE_INDEX={} MF_PARALLEL_NUM_NODES=2 MF_PARALLEL_MAIN_IP=127.0.0.1",
    ],
    ids=["submitit", "mpirun_rsh", "metaflow"],
)
def test_tasks_on_one_host_meet(cluster, tmp_path, variables):
    tasks = [cluster.start(A, *probe(tmp_path), env=words(variables.format(n))) for n in (1, 0)]
    for task in tasks:
        succeeded(local.finish(task))
    check_job(records(tmp_path), [A, A])
    check_disjoint(records(tmp_path))


@pytest.mark.parametrize(
    "variables",
    [
        f"PET_NNODES=2:2 PET_RDZV_ENDPOINT={B}:23456 PET_RDZV_BACKEND=c10d",
        "VC_MASTER_HOSTS=10.77.0.12 VC_WORKER_HOSTS=job-worker-0.job VC_TASK_INDEX=0",
    ],
    ids=["elastic pytorchjob", "volcano on the host's network"],
)
def test_pods_without_numbers_make_one_job(cluster, tmp_path, variables):
    command = probe(tmp_path, "--per-node", 2)
    pods = [cluster.start(host, *command, env=words(variables)) for host in (A, B)]
    for pod in pods:
        succeeded(local.finish(pod))
    check_job(records(tmp_path), [B, B, A, A])


@pytest.mark.parametrize("rank", [0, 1])
def test_mpirun_rsh_across_hosts_fails_at_once_on_every_rank(cluster, rank):
    variables = f"MV2_COMM_WORLD_RANK={rank} MV2_COMM_WORLD_SIZE=2 MV2_COMM_WORLD_LOCAL_SIZE=1"
    variables += f" PMI_ID={rank} PMI_PORT={A}:1"
    result = cluster.run(A, RANKBIND, "run", "true", env=words(variables))
    local.refused(result, 125, "MASTER_ADDR is not set")

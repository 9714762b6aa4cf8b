"""Identity from recorded launches, from bug reports, and from every kind of nesting."""

import json
import pkgutil

import pytest

from rankbind import RankbindError, detect
from rankbind.launchers import rows
from rankbind.launchers.claim import Claim
from support.launches import DATA, LAUNCHES, claim_of, layout, recorded, words

REPORTS = json.loads((DATA / "reports.json").read_text())
LEFT_TO_MEETING = {"node_rank", "num_nodes", "master_addr"}


@pytest.mark.parametrize("name", LAUNCHES)
def test_recorded_launch(name):
    ranks = LAUNCHES[name]["ranks"]
    for rank in ranks:
        job = detect(rank["env"], hostname=rank["host"])
        must_meet = (
            job.launcher in ("openmpi", "mpich", "intel-mpi") and rank["truth"]["num_nodes"] > 1
        )
        for field, truth in rank["truth"].items():
            value = getattr(job, field)
            assert value == truth or (value is None and must_meet and field in LEFT_TO_MEETING), (
                field
            )
        if job.launcher == "slurm" and job.num_nodes > 1:
            assert job.master_addr == ranks[0]["host"]


@pytest.mark.parametrize("case", REPORTS, ids=lambda case: case["id"])
def test_bug_report(case, tmp_path):
    environ = dict(case["env"])
    for variable, text in case.get("files", {}).items():
        (tmp_path / variable).write_text(text)
        environ[variable] = str(tmp_path / variable)
    if "error" in case["expect"]:
        with pytest.raises(RankbindError, match=case["expect"]["error"]):
            detect(environ, hostname=case["hostname"])
        return
    job = detect(environ, hostname=case["hostname"])
    for field, expected in case["expect"].items():
        open_question = job.launcher == "mpich" and field in ("node_rank", "num_nodes")
        assert getattr(job, field) == (None if open_question else expected), field


@pytest.mark.parametrize("inner", ["torchrun_static", "deepspeed_pdsh", "accelerate_multi_gpu"])
@pytest.mark.parametrize(
    "outer", ["srun_cyclic", "ompi4_in_sbatch", "impi_block", "sbatch_no_srun"]
)
def test_an_agent_is_inside_whatever_started_it(inner, outer):
    job = detect(recorded(outer, 0) | recorded(inner), hostname="node02")
    assert layout(job) == (3, 4, 1, 2, 1, 2)


@pytest.mark.parametrize(
    ("variables", "launcher", "expected"),
    [
        ("MV2_COMM_WORLD_RANK=5 MV2_COMM_WORLD_SIZE=8 MV2_COMM_WORLD_LOCAL_RANK=1 "
         "MV2_COMM_WORLD_LOCAL_SIZE=4 PMI_ID=5", "mvapich", (5, 8, 1, 4, None, None)),
        ("MVP_COMM_WORLD_RANK=1 MVP_COMM_WORLD_SIZE=2", "mvapich", (1, 2, None, None, None, None)),
        ("HOROVOD_RANK=5 HOROVOD_SIZE=6 HOROVOD_LOCAL_RANK=3 HOROVOD_LOCAL_SIZE=4 "
         "HOROVOD_CROSS_RANK=0 HOROVOD_CROSS_SIZE=1", "horovod", (5, 6, 3, 4, None, None)),
        ("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 NODE_RANK=1 "
         "ACCELERATE_TORCH_DEVICE=cuda:1", "ray", (5, 8, 1, 4, 1, None)),
        ("RANK=5 LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=8 AZUREML_RUN_ID=r",
         "azure-ml", (5, 8, 1, None, 1, None)),
        ("PALS_RANKID=5 PMI_SIZE=8 PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=4 PALS_NODEID=1 PMI_RANK=5",
         "pals", (5, 8, 1, 4, 1, None)),
        ("FLUX_TASK_RANK=5 FLUX_JOB_SIZE=8 FLUX_JOB_NNODES=2 PALS_RANKID=5",
         "flux", (5, 8, None, None, None, 2)),
        ("PMI_ID=1 PMI_PORT=a:4100 MPIRUN_NPROCS=2 MV2_NUM_NODES_IN_JOB=1",
         "mvapich", (1, 2, 1, 2, 0, 1)),
        ("PMI_ID=1 PMI_PORT=a:4100 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 RANK=1 WORLD_SIZE=2",
         "mpich", (1, 2, 1, 2, 0, 1)),
        ("SUBMITIT_LOCAL_GLOBALID=1 SUBMITIT_LOCAL_NTASKS=2", "submitit", (1, 2, 1, 2, 0, 1)),
        ("SUBMITIT_LOCAL_GLOBALID=0 SUBMITIT_LOCAL_NTASKS=1", "none", (0, 1, 0, 1, 0, 1)),
        ("NODE_RANK=1 NUM_NODES=2", "manual", (None, None, None, None, 1, 2)),
        ("PMI_RANK=2 PMI_SIZE=3", "pmi", (2, 3, None, None, None, None)),
        ("LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=8 MASTER_ADDR=a RANKBIND_NNODES=2",
         "lightning", (5, 8, 1, 4, 1, 2)),
        ("RANK=1 WORLD_SIZE=2", "manual", (1, 2, None, None, None, None)),
        ("LOCAL_RANK=-1 WORLD_SIZE=1 LORA_RANK=8 BATCH_SIZE=64", "none", (0, 1, 0, 1, 0, 1)),
        ("RANK=3 WORLD_SIZE=4 RANKBIND_LAUNCHER=none", "none", (0, 1, 0, 1, 0, 1)),
        ("SLURM_STEP_ID=4294967290 SLURM_PROCID=0 SLURM_NTASKS=8", "none", (0, 1, 0, 1, 0, 1)),
    ],
)  # fmt: skip
def test_other_launchers(variables, launcher, expected):
    job = detect(words(variables), hostname="a")
    assert (job.launcher, layout(job)) == (launcher, expected)


def test_cray_plugin_under_srun_is_still_slurm():
    environ = recorded("srun_block")
    step = f"{environ['SLURM_JOB_ID']}.0"
    assert detect(environ | {"PALS_RANKID": "3", "PALS_APID": step}).launcher == "slurm"


def test_every_value_remembers_its_variable():
    job = detect(recorded("srun_block") | {"MASTER_PORT": "1234"})
    assert job.sources["rank"] == "SLURM_PROCID"
    assert job.sources["master_addr"] == "SLURM_STEP_NODELIST"
    assert job.sources["master_port"] == "MASTER_PORT"


def test_host_suffix_names_the_fast_network():
    assert (
        detect(recorded("srun_block") | {"RANKBIND_HOST_SUFFIX": "-ib"}).master_addr == "node01-ib"
    )


@pytest.mark.parametrize("stale", ["RANK=0", "RANK=0 WORLD_SIZE=4 LOCAL_RANK=0", "WORLD_SIZE=4"])
def test_a_stale_rank_of_the_same_size_yields_to_the_launcher(stale):
    assert layout(detect(recorded("srun_block") | words(stale))) == (3, 4, 1, 2, 1, 2)


def test_a_script_may_start_its_own_ranks_inside_one_task():
    job = detect(recorded("srun_one_task") | words("RANK=2 WORLD_SIZE=4 LOCAL_RANK=2"))
    assert (job.launcher, job.rank, job.world_size) == ("manual", 2, 4)


@pytest.mark.parametrize(
    ("base", "variables", "named"),
    [
        ("plain", "RANK=one WORLD_SIZE=2", "RANK=one is not a whole number from 0 to"),
        ("plain", "RANK=-1 WORLD_SIZE=2", "RANK=-1"),
        ("plain", "RANK= WORLD_SIZE=2", "RANK=''"),
        ("plain", "RANK=0 WORLD_SIZE=0", "WORLD_SIZE=0 is not a whole number from 1 to"),
        ("plain", "PMI_ID=1 PMI_PORT=a:4100 MPI_LOCALRANKID=0", "-pmi-port"),
        ("plain", "RANK=0 WORLD_SIZE=1_0", "WORLD_SIZE=1_0"),
        ("plain", "RANK=2 WORLD_SIZE=2", "RANK=2 and WORLD_SIZE=2"),
        ("plain", "RANK=0", "WORLD_SIZE is not set"),
        ("plain", "WORLD_SIZE=4", "RANK is not set"),
        ("plain", "LOCAL_RANK=1", "RANK is not set"),
        ("plain", "RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=3", "LOCAL_WORLD_SIZE=3"),
        ("plain", "MASTER_PORT=70000", "MASTER_PORT=70000"),
        ("plain", "MASTER_ADDR=a:29500", "MASTER_ADDR=a:29500"),
        ("plain", "OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE"),
        ("plain", "FOO_RANK=0 FOO_SIZE=4", "FOO_RANK=0 with FOO_SIZE=4"),
        ("plain", "ALPS_APP_PE=0", "ALPS_APP_PE=0"),
        ("plain", "LSF_PM_TASKID=2", "LSF_PM_TASKID=2"),
        ("plain", "JOB_COMPLETION_INDEX=1", "--nnodes"),
        ("plain", "RANKBIND_NNODES=2", "--node-rank"),
        ("plain", "RANKBIND_NNODES=2 RANKBIND_NODE_RANK=2", "RANKBIND_NODE_RANK=2"),
        ("plain", "RANKBIND_LAUNCHER=slrum", "use slurm"),
        ("plain", "RANKBIND_LAUNCHER=slurm", "SLURM_STEP_ID"),
        ("plain", "PET_NNODES=1:4", "PET_NNODES=1:4"),
        ("plain", "SM_HOSTS=[ SM_CURRENT_HOST=a", "SM_HOSTS"),
        ("plain", "CLUSTER_SPEC=[]", "CLUSTER_SPEC"),
        ("srun_block", "RANK=0 WORLD_SIZE=1", "WORLD_SIZE=1"),
        ("srun_block", "WORLD_SIZE=8", "WORLD_SIZE=8"),
        ("srun_block", "SLURM_STEP_NODELIST=node[01-", "SLURM_STEP_NODELIST='node[01-'"),
        ("srun_block", "SLURM_STEP_NODELIST=node01", "SLURM_STEP_NODELIST=node01"),
        ("srun_block", "SLURM_STEP_TASKS_PER_NODE=2(x", "SLURM_STEP_TASKS_PER_NODE=2(x"),
        ("srun_block", "SLURM_STEP_TASKS_PER_NODE=3,2", "SLURM_STEP_TASKS_PER_NODE=3,2"),
        ("srun_block", "SLURM_NODEID=2", "SLURM_NODEID=2"),
        ("srun_block", "SLURM_LOCALID=2", "SLURM_LOCALID=2"),
        ("srun_block", "SLURM_PTY_PORT=1 SLURM_PROCID=0 SLURM_TASK_PID=²", "SLURM_PTY_PORT=1"),
        ("mpich4_block", "MASTER_ADDR=127.0.1.1", "MASTER_ADDR=127.0.1.1"),
        ("ompi5_block", "MASTER_ADDR=::1", "MASTER_ADDR=::1"),
    ],
)
def test_a_doubtful_identity_is_an_error_that_names_the_variable(base, variables, named):
    with pytest.raises(RankbindError) as caught:
        detect(recorded(base) | words(variables), hostname="node02")
    assert named in str(caught.value)


@pytest.mark.parametrize(
    "name", ["srun_arbitrary", "impi_in_sbatch", "ompi4_block", "srun_torchrun"]
)
def test_any_damaged_variable_gives_a_job_or_our_error(name):
    environ, errors = recorded(name), 0
    for variable in environ:
        for damage in ("", "x", "-1", "9" * 5000, "²", "1,", "[", "\0", None):
            changed = {**environ, variable: damage}
            try:
                detect({k: v for k, v in changed.items() if v is not None}, hostname="node02")
            except RankbindError:
                errors += 1
    assert errors > 10


@pytest.mark.parametrize(
    ("variables", "launcher", "size"),
    [
        ("PMIX_RANK=3 PMIX_NAMESPACE=prterun-login-56@1 PRTE_LAUNCHED=1", "prrte", None),
        ("PMIX_RANK=3 PMIX_NAMESPACE=other-1", "pmi", None),
        ("PMI_RANK=3 PMI_SIZE=8", "pmi", 8),
        ("PMIX_RANK=3 PMIX_NAMESPACE=slurm.pmix.1.0", "slurm", 4),
        ("PMI_RANK=3 PMI_SIZE=4", "slurm", 4),
    ],
)
def test_a_launcher_whose_daemons_are_a_step_is_inside_it(variables, launcher, size):
    job = detect(recorded("srun_block") | words(variables))
    assert (job.launcher, job.rank, job.world_size) == (launcher, 3, size)


@pytest.mark.parametrize(
    "mapping", ["OMPI_MCA_orte_rankfile=f", "OMPI_MCA_rmaps_rank_file_path=f", "OMPI_MCA_rmaps=seq"]
)
@pytest.mark.parametrize("miscount", [3, 5])
def test_open_mpi_4s_node_count_is_not_believed_beside_a_list_of_ranks(mapping, miscount):
    environ = recorded("ompi4_block") | words(f"{mapping} OMPI_MCA_orte_num_nodes={miscount}")
    assert layout(detect(environ)) == (3, 4, 1, 2, None, None)


@pytest.mark.parametrize(
    ("variables", "local_rank"),
    [
        ("RANK=3 TORCHELASTIC_ERROR_FILE=/tmp/t/attempt_0/1/error.json", 1),
        ("RANK=3 TORCHELASTIC_ERROR_FILE=", 1),
        ("RANK=2 TORCHELASTIC_ERROR_FILE=", 0),
        ("RANK=3 WORLD_SIZE=5 TORCHELASTIC_ERROR_FILE=", 0),
        (
            "RANK=3 WORLD_SIZE=6 GROUP_WORLD_SIZE=3 TORCHELASTIC_ERROR_FILE=attempt_2/0/error.json",
            0,
        ),
    ],
)
def test_torchruns_virtual_local_rank_is_seen_through(variables, local_rank):
    environ = recorded("torchrun_static") | words(f"LOCAL_RANK=0 {variables}")
    assert detect(environ).local_rank == local_rank


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_LOCAL_SIZE=2 PMI_ID=0 "
         "PMI_PORT=a:4100", "mvapich does not say"),
        ("HOROVOD_RANK=0 HOROVOD_SIZE=4 HOROVOD_LOCAL_SIZE=2", "horovod does not say"),
        ("BEAKER_REPLICA_RANK=0 BEAKER_REPLICA_COUNT=2", "leaderSelection"),
    ],
)  # fmt: skip
def test_even_the_first_member_knows_that_nobody_could_find_it(variables, cause):
    with pytest.raises(RankbindError, match=f"MASTER_ADDR is not set.*{cause}"):
        claim_of(words(variables)).require_address()
    claim_of(words(f"{variables} MASTER_ADDR=a")).require_address()


def test_every_row_can_be_read_and_has_names_of_its_own():
    names = [name for row in rows.LAUNCHERS for name in (row.name, *row.aliases.split())]
    assert len(names) == len(set(names))
    for row in rows.LAUNCHERS:
        assert row.required or row.reader or rows.find(row.variant_of).reader
        assert all(hasattr(Claim, field) for field in (*row.required, *row.optional))
        if row.reader:
            assert callable(pkgutil.resolve_name(f"rankbind.launchers.{row.reader}"))

"""One row for each launcher: all that the rest of rankbind knows about it."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING, Record

if TYPE_CHECKING:
    from collections.abc import Mapping

# How launchers nest, innermost first. Within a layer, the order of the rows decides.
AGENT = "agent"  # these share RANK and its kin, so only the first to answer counts
TASKS = "tasks"  # starts every rank, across hosts
ANY_PMI = "any PMI"
PLATFORM = "platform"  # starts one process on each node

OWN_HELPER = "rankbind-helper"  # a process of ours that has a rank's variables, but is no rank


class Launcher(Record):
    name: str
    layer: str = ""  # empty for a name that another launcher's file gives to its claim
    module: str = ""  # its file, which has `read(claim) -> bool`
    markers: str = ""  # variables of which one must be set for that file to be loaded
    aliases: str = ""
    daemons: str = ""  # names of its process above a rank; the kernel cuts them at 15 characters
    scripts: str = ""  # words in the title of a daemon that runs a job's script, and no ranks
    agents: str = ""  # names of its process above a worker, where that is no daemon
    programs: str = ""  # how the names of all its processes begin; they are no ranks
    commands: str = ""  # by which a user has it start tasks
    submitters: str = ""  # and those that run one command in a new allocation
    step: str = ""  # variables that change when it starts another process or another job
    identity: str = ""  # prefixes of variables that a rank's own children must not inherit
    binding: str = ""  # a file that can tell its default binding from a requested one
    by_hand: bool = False  # anybody may have set its variables, and its "nodes" may share a host
    self_started: bool = False  # the script's own rank 0 starts the other ranks
    sets_rank: bool = False  # a platform whose own RANK counts nodes
    binds_by_default: bool = False
    starts_at_core_zero: bool = False  # whatever other jobs hold
    holds_port: bool = False  # its agent keeps a store on MASTER_PORT
    says_localhost: bool = False  # to node 0 alone, while the others call it by name
    needs_finalize: bool = True  # its PMI server wants one from whoever has spoken to it
    asks_scheduler: bool = False  # its fixes ask for CPUs, and so never take another job's
    pools_nodes: bool = False  # it is started on every node, and then runs jobs of any size
    requeues: bool = False  # Lightning reads its variables, and then requeues a pre-empted job
    # Fixes, in its dialect.
    more_cpus: str = "remove the taskset, numactl or cpuset that narrows the job"
    near_cpus: str = (
        "give the job CPUs on the device's NUMA node, or add `--bind force` to rankbind run"
    )
    consecutive: str = "number each node's ranks one after another"
    even_nodes: str = "the same --per-node or --nproc-per-node on every node"
    all_devices: str = "no --isolate-device and no per-rank CUDA_VISIBLE_DEVICES"

    def is_marked(self, environ: Mapping[str, str]) -> bool:
        return any(marker in environ for marker in self.markers.split())


_MPICH = Launcher(
    "mpich",
    TASKS,
    "hydra",
    "MPI_LOCALRANKID",
    aliases="hydra",
    daemons="hydra_pmi_proxy",
    programs="mpiexec mpirun hydra_",
    commands="mpiexec mpirun",
    step="PMI_RANK PMI_SIZE PMI_ID",
    identity="MPI_LOCALRANKID MPI_LOCALNRANKS",
    starts_at_core_zero=True,
    more_cpus="add `-bind-to none` to mpiexec",
    consecutive="pass `-ppn N` to mpiexec, with N the ranks of a node",
    even_nodes="mpiexec -ppn N",
)

# fmt: off
LAUNCHERS = (
    Launcher("torchrun", AGENT, "torchrun", "TORCHELASTIC_RUN_ID GROUP_WORLD_SIZE",
             aliases="accelerate", agents="pt_elastic torchrun", holds_port=True),
    Launcher("deepspeed", AGENT, "deepspeed", "CROSS_RANK"),
    Launcher("ray", AGENT, "ray", "RAY_RAYLET_PID RAY_JOB_ID ACCELERATE_TORCH_DEVICE",
             pools_nodes=True),
    Launcher("horovod", AGENT, "horovod", "HOROVOD_RANK", step="HOROVOD_RANK",
             commands="horovodrun"),
    Launcher("lightning", AGENT, "lightning", "LOCAL_RANK", self_started=True),
    Launcher("manual", AGENT, "manual", "RANK WORLD_SIZE LOCAL_RANK NODE_RANK NNODES",
             by_hand=True, programs=OWN_HELPER),
    Launcher("azure-ml", module="manual", by_hand=True),
    Launcher("openmpi", TASKS, "openmpi", "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE",
             aliases="ompi",
             daemons="orted orterun prted prte prterun mpirun mpiexec mpirun.openmpi "
                     "mpiexec.openmpi",
             programs="mpirun mpiexec orte prte", commands="mpirun mpiexec orterun",
             step="OMPI_COMM_WORLD_RANK",
             identity="OMPI_COMM_WORLD_ OMPI_WORLD_ OMPI_UNIVERSE_SIZE OMPI_MCA_ess OMPI_MCA_orte_ "
                      "OMPI_APP_CTX_ OMPI_NUM_APP_CTX OMPI_FIRST_RANKS OMPI_MCA_num_procs "
                      "OMPI_MCA_pmix PRTE_LAUNCHED",
             binding="openmpi_binding", binds_by_default=True, starts_at_core_zero=True,
             more_cpus="add `--bind-to none` to mpirun",
             consecutive="replace `--map-by node` with `--map-by slot`",
             even_nodes="mpirun --map-by ppr:N:node"),
    Launcher("prrte", TASKS, "prrte", "PRTE_LAUNCHED", aliases="prterun",
             daemons="prted prte prterun", programs="prte prun", commands="prterun prun",
             binding="openmpi_binding", binds_by_default=True, starts_at_core_zero=True,
             more_cpus="add `--bind-to none` to prterun",
             consecutive="replace `--map-by node` with `--map-by slot`",
             even_nodes="prterun --map-by ppr:N:node"),
    _MPICH,
    _MPICH._replace(name="intel-mpi", layer="", markers="", aliases="intel impi",
                    identity="I_MPI_PIN_INFO I_MPI_PIN_MAPPING", binds_by_default=True,
                    more_cpus="add `-genv I_MPI_PIN=off` to mpiexec"),
    Launcher("mvapich", TASKS, "mvapich",
             "MV2_COMM_WORLD_RANK MVP_COMM_WORLD_RANK MPIRUN_NPROCS",
             daemons="mpispawn", programs="mpirun_rsh mpispawn", commands="mpirun_rsh ibrun",
             step="MV2_COMM_WORLD_RANK MVP_COMM_WORLD_RANK MPIRUN_ID",
             identity="MV2_COMM_WORLD_ MVP_COMM_WORLD_ MPIRUN_NPROCS", starts_at_core_zero=True,
             more_cpus="set `MV2_ENABLE_AFFINITY=0`"),
    Launcher("jsrun", TASKS, "jsrun", "JSM_NAMESPACE_RANK", programs="jsrun", commands="jsrun",
             step="JSM_NAMESPACE_RANK", identity="JSM_NAMESPACE_", binds_by_default=True,
             asks_scheduler=True,
             more_cpus="add `--cpu_per_rs={cores} --bind=rs` to jsrun"),
    Launcher("pals", TASKS, "pals", "PALS_RANKID", programs="pals aprun", step="PALS_APID",
             commands="aprun", identity="PALS_RANKID PALS_LOCAL_", binds_by_default=True,
             more_cpus="add `--depth={cores} --cpu-bind=depth` to mpiexec",
             even_nodes="mpiexec --ppn N"),
    Launcher("flux", TASKS, "flux", "FLUX_TASK_RANK", daemons="flux-shell flux-broker-0",
             scripts="flux-broker", programs="flux", step="FLUX_JOB_ID", binds_by_default=True,
             commands="flux", needs_finalize=False, asks_scheduler=True,
             more_cpus="add `--cores-per-task={cores}` to flux run",
             consecutive="add `--taskmap=block` to flux run"),
    Launcher("submitit", TASKS, "submitit", "SUBMITIT_LOCAL_GLOBALID",
             step="SUBMITIT_LOCAL_JOB_ID SUBMITIT_LOCAL_GLOBALID"),
    Launcher("slurm", TASKS, "slurm", "SLURM_STEP_ID SLURM_STEPID", aliases="srun",
             daemons="slurmstepd", scripts=".batch .interactive .extern",
             programs="srun slurmstepd", commands="srun", submitters="salloc sbatch",
             step="SLURM_JOB_ID SLURM_RESTART_COUNT SLURM_STEP_ID SLURM_PROCID",
             binds_by_default=True, asks_scheduler=True, requeues=True,
             more_cpus="add `--cpus-per-task={cores}` to srun",
             near_cpus="ask Slurm for the GPUs' CPUs, with `--gres-flags=enforce-binding` or "
                       "`--exclusive`",
             consecutive="add `--distribution=block` to srun",
             even_nodes="srun --ntasks-per-node=N",
             all_devices="srun --gpus-per-node=N in place of --gpus-per-task and --gpu-bind"),
    Launcher("pmi", ANY_PMI, "pmi", "PMI_RANK PMIX_RANK", step="PMIX_NAMESPACE PMIX_RANK",
             identity="PMI_RANK PMI_SIZE PMI_FD PMI_ID PMI_PORT PMI_LOCAL_ PMI_JOBID PMIX_RANK "
                      "PMIX_ID PMIX_NAMESPACE PMIX_SERVER_URI"),
    Launcher("aws-batch", PLATFORM, "aws_batch",
             "AWS_BATCH_JOB_NODE_INDEX AWS_BATCH_JOB_NUM_NODES"),
    Launcher("sagemaker", PLATFORM, "sagemaker", "SM_HOSTS TRAINING_JOB_NAME"),
    Launcher("vertex", PLATFORM, "vertex", "CLUSTER_SPEC", sets_rank=True),
    Launcher("skypilot", PLATFORM, "skypilot", "SKYPILOT_NODE_RANK"),
    Launcher("kubeflow", PLATFORM, "kubeflow", "PET_NNODES", sets_rank=True, says_localhost=True),
    Launcher("kubeflow-jax", PLATFORM, "kubeflow_jax", "JAX_PROCESS_ID COORDINATOR_ADDRESS"),
    Launcher("dstack", PLATFORM, "dstack", "DSTACK_NODE_RANK"),
    Launcher("runpod", PLATFORM, "runpod", "NUM_TRAINERS PRIMARY_ADDR"),
    Launcher("beaker", PLATFORM, "beaker", "BEAKER_REPLICA_RANK"),
    Launcher("volcengine", PLATFORM, "volcengine", "MLP_ROLE_INDEX"),
    Launcher("metaflow", PLATFORM, "metaflow", "MF_PARALLEL_NUM_NODES"),
    Launcher("tpu", PLATFORM, "tpu", "TPU_WORKER_ID"),
    Launcher("pai", PLATFORM, "pai", "NPROC_PER_NODE", sets_rank=True),
    Launcher("leader-worker-set", PLATFORM, "leader_worker_set", "LWS_WORKER_INDEX"),
    Launcher("volcano", PLATFORM, "volcano",
             "VC_TASK_INDEX VK_TASK_INDEX VC_WORKER_HOSTS VC_MASTER_HOSTS", sets_rank=True),
    Launcher("htcondor", PLATFORM, "htcondor", "_CONDOR_PROCNO"),
    Launcher("pbsdsh", PLATFORM, "pbsdsh", "PBS_NODENUM", step="PBS_JOBID PBS_TASKNUM",
             commands="pbsdsh"),
    Launcher("indexed-job", PLATFORM, "indexed_job", "JOB_COMPLETION_INDEX", aliases="jobset"),
)
# fmt: on
NAMES = ("none", *(row.name for row in LAUNCHERS if row.layer))


def find(name: str) -> Launcher:
    """By its name or an alias. Any other name gets a row of the defaults."""
    for row in LAUNCHERS:
        if name == row.name or name in row.aliases.split():
            return row
    return Launcher(name)


def in_layers(*layers: str) -> list[Launcher]:
    return [row for layer in layers for row in LAUNCHERS if row.layer == layer]


def of_all(field: str) -> tuple[str, ...]:
    """The words of one field, over all rows."""
    return tuple(word for row in LAUNCHERS for word in getattr(row, field).split())

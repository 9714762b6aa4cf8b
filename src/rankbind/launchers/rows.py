"""One row for each launcher: all that the rest of rankbind knows about it."""

from __future__ import annotations

from ..base.hints import Mapping, Record

# How launchers nest, innermost first. Within a layer, the order of the rows decides.
AGENT = "agent"  # these share RANK and its kin, so only the first to answer counts
TASKS = "tasks"  # starts every rank, across hosts
ANY_PMI = "any PMI"
PLATFORM = "platform"  # starts one process on each node

OWN_HELPER = "rankbind-helper"  # a process of ours that has a rank's variables, but is no rank


class Launcher(Record):
    name: str
    layer: str = ""  # empty for a variant
    markers: str = ""  # variables of which one must be set if it has started this process
    # How its claim is read. `Claim.require` and `Claim.take` read the two tables of variables.
    only_with: str = ""  # further variables, all of which must be set
    not_with: str = ""  # a variable which shows that the markers are another launcher's
    required: Mapping[str, str] = {}  # noqa: RUF012
    optional: Mapping[str, str] = {}  # noqa: RUF012
    reader: str = ""  # `file.function(claim)` reads what those tables cannot
    variant_of: str = ""  # the launcher whose reader gives this name to its claim
    channel: str = ""  # the claim's channel, if the process has PMI_FD or PMIX_RANK for it
    holds_rendezvous: bool = False  # its workers have met already, and must wait for nobody
    why_no_address: str = "does not say where the job meets"
    # How it is known.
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
    # How it behaves.
    by_hand: bool = False  # anybody may have set its variables, and its "nodes" may share a host
    self_started: bool = False  # the script's own rank 0 starts the other ranks
    sets_rank: bool = False  # a platform whose own RANK counts nodes
    binds_by_default: bool = False
    starts_at_core_zero: bool = False  # it binds from core 0 on, even if other jobs run there
    holds_port: bool = False  # its agent keeps a store on MASTER_PORT
    says_localhost: bool = False  # only node 0 is told "localhost"; the others get its name
    needs_finalize: bool = True  # a rank that has used its PMI server must send `finalize`
    asks_scheduler: bool = False  # its fixes ask a scheduler for CPUs, and take no other job's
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

    def may_have_started(self, environ: Mapping[str, str]) -> bool:
        if not self.is_marked(environ) or (self.not_with and self.not_with in environ):
            return False
        return all(name in environ for name in self.only_with.split())


# fmt: off
_MPICH = Launcher("mpich", TASKS, "MPI_LOCALRANKID", reader="mpi.hydra", channel="pmi-names",
                  aliases="hydra", daemons="hydra_pmi_proxy", programs="mpiexec mpirun hydra_",
                  commands="mpiexec mpirun", step="PMI_RANK PMI_SIZE PMI_ID",
                  identity="MPI_LOCALRANKID MPI_LOCALNRANKS", starts_at_core_zero=True,
                  more_cpus="add `-bind-to none` to mpiexec",
                  consecutive="pass `-ppn N` to mpiexec, with N the ranks of a node",
                  even_nodes="mpiexec -ppn N")
LAUNCHERS = (
    Launcher("torchrun", AGENT, "TORCHELASTIC_RUN_ID GROUP_WORLD_SIZE", reader="agents.torchrun",
             holds_rendezvous=True, aliases="accelerate", agents="pt_elastic torchrun",
             holds_port=True),
    Launcher("deepspeed", AGENT, "CROSS_RANK", only_with="LOCAL_RANK", holds_rendezvous=True,
             required={"rank": "RANK", "world_size": "WORLD_SIZE", "local_rank": "LOCAL_RANK"},
             optional={"local_world_size": "LOCAL_SIZE", "node_rank": "CROSS_RANK",
                       "num_nodes": "CROSS_SIZE"}),
    # Ray Train writes these into a running worker, and makes the process group itself.
    Launcher("ray", AGENT, "RAY_RAYLET_PID RAY_JOB_ID ACCELERATE_TORCH_DEVICE",
             only_with="RANK LOCAL_RANK LOCAL_WORLD_SIZE", holds_rendezvous=True, pools_nodes=True,
             required={"rank": "RANK", "world_size": "WORLD_SIZE", "local_rank": "LOCAL_RANK",
                       "local_world_size": "LOCAL_WORLD_SIZE"},
             optional={"node_rank": "NODE_RANK"}),
    Launcher("horovod", AGENT, "HOROVOD_RANK", reader="agents.horovod", step="HOROVOD_RANK",
             commands="horovodrun"),
    Launcher("lightning", AGENT, "LOCAL_RANK", only_with="NODE_RANK WORLD_SIZE", not_with="RANK",
             reader="agents.lightning", holds_rendezvous=True, self_started=True),
    Launcher("manual", AGENT, "RANK WORLD_SIZE LOCAL_RANK NODE_RANK NNODES",
             reader="agents.manual", by_hand=True, programs=OWN_HELPER),
    Launcher("azure-ml", variant_of="manual", by_hand=True),
    Launcher("openmpi", TASKS, "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE", reader="mpi.openmpi",
             channel="pmix-names", aliases="ompi",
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
    # Only PMIx knows PRRTE's world size. Open MPI 5's mpirun is PRRTE too, and says more.
    Launcher("prrte", TASKS, "PRTE_LAUNCHED", only_with="PMIX_RANK",
             not_with="OMPI_COMM_WORLD_RANK", required={"rank": "PMIX_RANK"},
             optional={"job_id": "PMIX_NAMESPACE", "own_name": "PMIX_HOSTNAME"},
             channel="pmix-names", aliases="prterun",
             daemons="prted prte prterun", programs="prte prun", commands="prterun prun",
             binding="openmpi_binding", binds_by_default=True, starts_at_core_zero=True,
             more_cpus="add `--bind-to none` to prterun",
             consecutive="replace `--map-by node` with `--map-by slot`",
             even_nodes="prterun --map-by ppr:N:node"),
    _MPICH,
    _MPICH._replace(name="intel-mpi", layer="", markers="", variant_of="mpich",
                    aliases="intel impi", identity="I_MPI_PIN_INFO I_MPI_PIN_MAPPING",
                    binds_by_default=True, more_cpus="add `-genv I_MPI_PIN=off` to mpiexec"),
    Launcher("mvapich", TASKS, "MV2_COMM_WORLD_RANK MVP_COMM_WORLD_RANK MPIRUN_NPROCS",
             reader="mpi.mvapich", channel="pmi",
             daemons="mpispawn", programs="mpirun_rsh mpispawn", commands="mpirun_rsh ibrun",
             step="MV2_COMM_WORLD_RANK MVP_COMM_WORLD_RANK MPIRUN_ID",
             identity="MV2_COMM_WORLD_ MVP_COMM_WORLD_ MPIRUN_NPROCS", starts_at_core_zero=True,
             more_cpus="set `MV2_ENABLE_AFFINITY=0`"),
    Launcher("jsrun", TASKS, "JSM_NAMESPACE_RANK", reader="mpi.jsrun", channel="pmix",
             programs="jsrun", commands="jsrun", step="JSM_NAMESPACE_RANK",
             identity="JSM_NAMESPACE_", binds_by_default=True, asks_scheduler=True,
             more_cpus="add `--cpu_per_rs={cores} --bind=rs` to jsrun"),
    Launcher("pals", TASKS, "PALS_RANKID", reader="pals.read", channel="pmix",
             programs="pals aprun", commands="aprun", step="PALS_APID",
             identity="PALS_RANKID PALS_LOCAL_", binds_by_default=True,
             more_cpus="add `--depth={cores} --cpu-bind=depth` to mpiexec",
             even_nodes="mpiexec --ppn N"),
    # Flux exports no host list, so its PMI carries the address.
    Launcher("flux", TASKS, "FLUX_TASK_RANK", channel="pmi",
             required={"rank": "FLUX_TASK_RANK", "world_size": "FLUX_JOB_SIZE"},
             optional={"local_rank": "FLUX_TASK_LOCAL_ID", "num_nodes": "FLUX_JOB_NNODES",
                       "job_id": "FLUX_JOB_ID"},
             daemons="flux-shell flux-broker-0", scripts="flux-broker", programs="flux",
             commands="flux", step="FLUX_JOB_ID", binds_by_default=True, needs_finalize=False,
             asks_scheduler=True,
             more_cpus="add `--cores-per-task={cores}` to flux run",
             consecutive="add `--taskmap=block` to flux run"),
    Launcher("submitit", TASKS, "SUBMITIT_LOCAL_GLOBALID", reader="schedulers.submitit",
             step="SUBMITIT_LOCAL_JOB_ID SUBMITIT_LOCAL_GLOBALID"),
    Launcher("slurm", TASKS, "SLURM_STEP_ID SLURM_STEPID", reader="slurm.read", aliases="srun",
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
    Launcher("pmi", ANY_PMI, "PMI_RANK PMIX_RANK", reader="mpi.any_pmi", channel="pmi",
             step="PMIX_NAMESPACE PMIX_RANK",
             identity="PMI_RANK PMI_SIZE PMI_FD PMI_ID PMI_PORT PMI_LOCAL_ PMI_JOBID PMIX_RANK "
                      "PMIX_ID PMIX_NAMESPACE PMIX_SERVER_URI"),
    Launcher("aws-batch", PLATFORM, "AWS_BATCH_JOB_NODE_INDEX AWS_BATCH_JOB_NUM_NODES",
             reader="clouds.aws_batch"),
    Launcher("sagemaker", PLATFORM, "SM_HOSTS TRAINING_JOB_NAME", reader="clouds.sagemaker"),
    Launcher("vertex", PLATFORM, "CLUSTER_SPEC", reader="clouds.vertex", sets_rank=True),
    Launcher("skypilot", PLATFORM, "SKYPILOT_NODE_RANK",
             required={"node_rank": "SKYPILOT_NODE_RANK", "hosts": "SKYPILOT_NODE_IPS"},
             optional={"num_nodes": "SKYPILOT_NUM_NODES", "job_id": "SKYPILOT_TASK_ID"}),
    Launcher("kubeflow", PLATFORM, "PET_NNODES", reader="kubernetes.kubeflow", sets_rank=True,
             says_localhost=True),
    Launcher("kubeflow-jax", PLATFORM, "JAX_PROCESS_ID COORDINATOR_ADDRESS",
             reader="kubernetes.kubeflow_jax"),
    Launcher("dstack", PLATFORM, "DSTACK_NODE_RANK", reader="clouds.dstack"),
    # RunPod's Instant Clusters. Their WORLD_SIZE counts the GPUs of all nodes.
    Launcher("runpod", PLATFORM, "NUM_TRAINERS PRIMARY_ADDR", only_with="NODE_RANK NUM_NODES",
             required={"node_rank": "NODE_RANK", "num_nodes": "NUM_NODES"},
             optional={"master_addr": "PRIMARY_ADDR", "master_port": "PRIMARY_PORT",
                       "per_node": "NUM_TRAINERS"}),
    Launcher("beaker", PLATFORM, "BEAKER_REPLICA_RANK",
             required={"node_rank": "BEAKER_REPLICA_RANK", "num_nodes": "BEAKER_REPLICA_COUNT"},
             optional={"master_addr": "BEAKER_LEADER_REPLICA_HOSTNAME",
                       "job_id": "BEAKER_LEADER_REPLICA_JOB_ID"},
             why_no_address="names a leader only with leaderSelection"),
    Launcher("volcengine", PLATFORM, "MLP_ROLE_INDEX", reader="clouds.volcengine"),
    Launcher("metaflow", PLATFORM, "MF_PARALLEL_NUM_NODES", reader="clouds.metaflow"),
    Launcher("tpu", PLATFORM, "TPU_WORKER_ID", reader="kubernetes.tpu"),
    Launcher("pai", PLATFORM, "NPROC_PER_NODE", only_with="RANK WORLD_SIZE MASTER_ADDR",
             reader="kubernetes.pai", sets_rank=True),
    # These variables describe one group of the set.
    Launcher("leader-worker-set", PLATFORM, "LWS_WORKER_INDEX",
             required={"node_rank": "LWS_WORKER_INDEX", "num_nodes": "LWS_GROUP_SIZE",
                       "master_addr": "LWS_LEADER_ADDRESS", "job_id": "LWS_LEADER_ADDRESS"}),
    Launcher("volcano", PLATFORM, "VC_TASK_INDEX VK_TASK_INDEX VC_WORKER_HOSTS VC_MASTER_HOSTS",
             reader="kubernetes.volcano", sets_rank=True),
    Launcher("htcondor", PLATFORM, "_CONDOR_PROCNO", reader="schedulers.htcondor"),
    Launcher("pbsdsh", PLATFORM, "PBS_NODENUM", reader="schedulers.pbsdsh",
             step="PBS_JOBID PBS_TASKNUM", commands="pbsdsh"),
    Launcher("indexed-job", PLATFORM, "JOB_COMPLETION_INDEX", reader="kubernetes.indexed_job",
             why_no_address="cannot tell the first pod's name from the name {hostname}",
             aliases="jobset"),
)
# fmt: on
NAMES = ("none", *(row.name for row in LAUNCHERS if row.layer))
_BY_NAME = {name: row for row in LAUNCHERS for name in (row.name, *row.aliases.split())}


def find(name: str) -> Launcher:
    """By its name or an alias. Any other name gets a row of the defaults."""
    return _BY_NAME.get(name) or Launcher(name)


def in_layer(layer: str) -> list[Launcher]:
    return [row for row in LAUNCHERS if row.layer == layer]


def of_all(field: str) -> tuple[str, ...]:
    """The words of one field, over all rows."""
    return tuple(word for row in LAUNCHERS for word in getattr(row, field).split())

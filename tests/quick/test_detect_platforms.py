"""Platforms that start one process on each node, from their documented variables."""

import json

import pytest

from rankbind import RankbindError, detect
from rankbind.launchers.kubernetes import first_pod
from support.launches import ALONE, claim_of, layout, recorded, words
from support.platforms import PLATFORMS

HOSTS = ["train-0", "train-1", "train-2"]
DETECTED = [name for name in PLATFORMS if name not in ("by-hand", "indexed-job")]
ELASTIC = words("PET_NNODES=2:2 PET_RDZV_ENDPOINT=job-worker-0:23456 PET_RDZV_BACKEND=c10d")


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("inner", ["torchrun_static", "ompi5_block", "mpich4_block"])
def test_ranks_are_inside_their_platform(platform, inner, tmp_path):
    job = detect(PLATFORMS[platform](0, ["a-0", "a-1"], tmp_path) | recorded(inner), hostname="a-0")
    assert (job.role, job.rank, job.world_size) == ("rank", 3, 4)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("node", range(3))
def test_platform(platform, node, tmp_path):
    hosts = ["train-0", "train-1", "train-2"]
    job = detect(PLATFORMS[platform](node, hosts, tmp_path), hostname=hosts[node])
    assert (job.role, job.node_rank, job.num_nodes) == ("node", node, 3)
    assert (job.rank, job.world_size) == (None, None)
    assert job.master_addr == (None if (platform, node) == ("aws-batch", 0) else "train-0")


def test_sagemaker_keeps_the_given_order():
    hosts = sorted(f"algo-{number}" for number in range(1, 12))
    job = detect({"SM_HOSTS": json.dumps(hosts), "SM_CURRENT_HOST": "algo-10"})
    assert (job.node_rank, job.master_addr) == (1, "algo-1")


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_platform_with_one_node(platform, tmp_path):
    job = detect(PLATFORMS[platform](0, HOSTS[:1], tmp_path), hostname=HOSTS[0])
    assert (job.node_rank, job.num_nodes) == (0, 1)


@pytest.mark.parametrize("platform", DETECTED)
def test_any_damaged_variable_gives_a_job_or_our_error_and_never_beats_the_options(
    platform, tmp_path
):
    environ, errors = PLATFORMS[platform](1, HOSTS, tmp_path), 0
    by_hand = ("RANK", "WORLD_SIZE", "NODE_RANK", "NUM_NODES", "MASTER_PORT")
    for variable in environ:
        for damage in ("", "x", "-1", "9" * 5000, "²", "1,", "[", "\0", "7", None):
            changed = {k: v for k, v in {**environ, variable: damage}.items() if v is not None}
            try:
                detect(changed, hostname=HOSTS[1])
            except RankbindError:
                errors += 1
            if variable not in by_hand:
                claim = claim_of(
                    changed, HOSTS[1], nnodes=5, node_rank=4, master_addr="b", per_node=2
                )
                assert (claim.role, claim.node_rank, claim.num_nodes) == ("node", 4, 5)
    assert errors > 3


@pytest.mark.parametrize(
    "variables",
    ["PET_NNODES=1:4", "FOO_RANK=1 FOO_SIZE=4", "RANK=1 WORLD_SIZE=2", "NODE_RANK=1 WORLD_SIZE=16"],
)
def test_explicit_node_options_win(variables):
    claim = claim_of(words(variables), nnodes=2, node_rank=0)
    assert (claim.role, layout(claim)) == ("node", (None, None, None, None, 0, 2))


def test_explicit_node_options_join_two_steps_of_one_task():
    claim = claim_of(recorded("srun_one_task"), nnodes=2, node_rank=1, master_addr="b")
    assert (claim.role, claim.node_rank, claim.num_nodes, claim.job_id) == ("node", 1, 2, "")


def test_one_node_by_option_is_node_0_whatever_the_index():
    assert claim_of(words("JOB_COMPLETION_INDEX=3"), nnodes=1).node_rank == 0


@pytest.mark.parametrize("platform", DETECTED)
def test_an_mpirun_in_each_node_is_refused_and_an_agent_is_warned_of(platform, tmp_path):
    pod = PLATFORMS[platform](1, HOSTS, tmp_path)
    if platform == "pbsdsh":  # in an allocation, a launch on one of the hosts is ordinary
        assert claim_of(pod | recorded("ompi5_single_node")).world_size == 2
        return
    with pytest.raises(RankbindError, match=r"each would train alone.*--per-node"):
        claim_of(pod | recorded("ompi5_single_node"), HOSTS[1])
    assert claim_of(pod | recorded("ompi5_single_node"), launcher="openmpi").world_size == 2
    agent = claim_of(pod | recorded("torchrun_standalone"), HOSTS[1])
    assert [code for code, _ in agent.doubts] == ["split-job"]


@pytest.mark.parametrize("platform", ["dstack", "beaker", "tpu", "indexed-job"])
def test_a_script_may_number_its_own_ranks_on_a_platform(platform, tmp_path):
    pod = PLATFORMS[platform](1, HOSTS, tmp_path) | words("RANK=3 WORLD_SIZE=6")
    assert (claim_of(pod).launcher, claim_of(pod).rank) == ("manual", 3)
    left_over = claim_of(pod | words("RANK=0 WORLD_SIZE=1"), nnodes=3)
    assert (left_over.role, left_over.node_rank) == ("node", 1)


@pytest.mark.parametrize("count", ["2:2", "2"])
def test_an_elastic_jobs_pods_number_themselves(count):
    environ = ELASTIC | {"PET_NNODES": count}
    claim = claim_of(environ, per_node=2)
    assert (claim.role, claim.node_rank, claim.num_nodes) == ("node", None, 2)
    assert claim.self_numbered
    assert (claim.master_addr, claim.master_port) == ("job-worker-0", 23456)
    assert claim_of(environ, agent=True).role == "alone"


def test_a_range_of_pods_needs_torchrun_or_a_count():
    environ = ELASTIC | {"PET_NNODES": "1:4"}
    with pytest.raises(RankbindError, match="PET_NNODES=1:4 is elastic"):
        claim_of(environ, per_node=2)
    assert claim_of(environ, per_node=2, nnodes=3).self_numbered
    assert claim_of(environ, agent=True).role == "alone"


@pytest.mark.parametrize(
    ("variables", "role", "per_node"),
    [
        ("NPROC_PER_NODE=8", "node", 8),
        ("NPROC_PER_NODE=0", "node", None),
        ("NPROC_PER_NODE=8 NNODES=2 NODE_RANK=1", "node", 8),
        ("NPROC_PER_NODE=2 LOCAL_RANK=1", "rank", None),
        ("NPROC_PER_NODE=2 NNODES=1", "rank", None),
        ("NPROC_PER_NODE=2 NODE_RANK=0", "rank", None),
    ],
)
def test_rank_counts_pods_beside_nproc_per_node(variables, role, per_node):
    claim = claim_of(words(f"RANK=1 WORLD_SIZE=2 MASTER_ADDR=dlc1-master-0 {variables}"))
    assert (claim.role, claim.per_node) == (role, per_node)


def test_runpod_starts_as_many_ranks_as_its_world_size_counts(tmp_path):
    assert claim_of(PLATFORMS["runpod"](1, HOSTS, tmp_path)).per_node == 2


def test_a_jaxjob_has_no_prefixes():
    job = detect(words("PROCESS_ID=1 NUM_PROCESSES=2 COORDINATOR_ADDRESS=j-worker-0"))
    assert (job.node_rank, job.num_nodes, job.master_addr) == (1, 2, "j-worker-0")


def test_several_tpu_slices_are_one_job_and_one_host_is_alone():
    environ = words("TPU_WORKER_ID=1 TPU_WORKER_HOSTNAMES=b0,b1 MEGASCALE_NUM_SLICES=2")
    job = detect(environ | words("MEGASCALE_SLICE_ID=1 MEGASCALE_COORDINATOR_ADDRESS=a0:8080"))
    assert (job.node_rank, job.num_nodes, job.master_addr) == (3, 4, "a0")
    assert detect(words("TPU_WORKER_ID=0 TPU_WORKER_HOSTNAMES=localhost")).role == "alone"


def test_a_local_metaflow_run_is_one_node(tmp_path):
    assert layout(detect(PLATFORMS["metaflow"](1, ["127.0.0.1"] * 2, tmp_path))) == (
        1,
        2,
        1,
        2,
        0,
        1,
    )


VOLCANO = words("VC_PS_HOSTS=j-ps-0.j VC_WORKER_HOSTS=j-worker-0.j,j-worker-1.j VC_TASK_INDEX=1")
GROUPS = {"data": {"hosts": ["algo-1"]}, "train": {"hosts": ["algo-2", "algo-3"]}}


@pytest.mark.parametrize("hostname", ["j-worker-1", "a-machine"])
def test_volcanos_parameter_servers_are_no_nodes(hostname):
    job = detect(VOLCANO, hostname=hostname)
    assert (job.node_rank, job.num_nodes, job.master_addr) == (1, 2, "j-worker-0.j")
    assert layout(detect(VOLCANO | words("WORLD_SIZE=2"), hostname="j-ps-0")) == ALONE


def test_volcanos_master_and_workers_number_themselves_on_the_hosts_network():
    claim = claim_of(VOLCANO | words("VC_MASTER_HOSTS=j-master-0.j"), "a-machine")
    assert (claim.self_numbered, claim.num_nodes, claim.master_addr) == (True, 3, "j-master-0.j")


@pytest.mark.parametrize(
    "groups",
    [
        {"SM_DISTRIBUTION_INSTANCE_GROUPS": ["train"], "SM_INSTANCE_GROUPS_DICT": GROUPS},
        {"SM_TRAINING_ENV": {"distribution_hosts": ["algo-2", "algo-3"]}},
    ],
)
def test_only_sagemakers_training_groups_are_nodes(groups):
    variables = groups | {"SM_HOSTS": ["algo-1", "algo-2", "algo-3"]}
    environ = {name: json.dumps(value) for name, value in variables.items()}
    job = detect(environ | {"SM_CURRENT_HOST": "algo-3"})
    assert (job.node_rank, job.num_nodes, job.master_addr) == (1, 2, "algo-2")
    assert layout(detect(environ | {"SM_CURRENT_HOST": "algo-1"})) == ALONE


def test_volcengines_other_roles_are_alone(tmp_path):
    assert layout(detect(PLATFORMS["volcengine"](1, HOSTS, tmp_path) | {"MLP_ROLE": "PS"})) == ALONE


@pytest.mark.parametrize(
    ("slot", "expected"),
    [(0, (0, 3, 0, 2, 0, 2)), (1, (1, 3, 0, 1, 1, 2)), (2, (2, 3, 1, 2, 0, 2))],
)
def test_htcondors_slots_on_one_host_are_one_node(slot, expected, tmp_path):
    job = detect(PLATFORMS["htcondor"](slot, ["b", "a", "b"], tmp_path))
    assert (job.role, layout(job), job.master_addr) == ("rank", expected, "b")


def test_a_pbs_script_is_alone_and_pbsdsh_cannot_number_copies_on_one_host(tmp_path):
    environ = PLATFORMS["pbsdsh"](0, ["a", "a", "b", "b"], tmp_path)
    assert layout(detect(environ | {"PBS_TASKNUM": "1"})) == ALONE
    with pytest.raises(RankbindError, match="PBS_NODENUM=0 comes from pbsdsh"):
        detect(environ)
    assert claim_of(environ, per_node=2).num_nodes == 2


@pytest.mark.parametrize(
    ("hostname", "hosts_file", "expected"),
    [
        ("train-1", "# Kubernetes-managed hosts file.\n10.0.0.2 train-1.svc.ns train-1",
         "train-0.svc.ns"),
        ("gpu-node-1", "# Kubernetes-managed hosts file.\n10.0.0.2 gpu-node-1", "gpu-node-0"),
        ("gpu-node-1", "# Kubernetes-managed hosts file (host network).", ""),
        ("rack-1", "# Kubernetes-managed hosts file (host network).", ""),
        ("gpu-node-1", "127.0.0.1 localhost", ""),
        ("train-2", "", ""),
    ],
)  # fmt: skip
def test_an_indexed_job_derives_only_a_pods_name(hostname, hosts_file, expected):
    assert first_pod(hostname, 1, hosts_file) == expected


def test_a_plain_tpu_vm_of_a_slice_must_be_told_its_place():
    with pytest.raises(RankbindError, match="--node-rank 3 --master-addr t1v-n-0a1b2c3d-w-0"):
        detect({}, "t1v-n-0a1b2c3d-w-3")
    told = {"RANKBIND_NNODES": "4", "RANKBIND_NODE_RANK": "3"}
    assert detect(told, "t1v-n-0a1b2c3d-w-3").node_rank == 3
    assert detect({}, "t1v-n-0a1b2c3d-w-0").role == "alone"

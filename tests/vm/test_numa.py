"""CPUs and pages on a real four-node NUMA kernel, as numactl and numa_maps report them."""

import json

import pytest
from support import vm as lab
from support.vm import GPU_NODES

CPUSET = """echo +cpuset > /sys/fs/cgroup/cgroup.subtree_control; job=/sys/fs/cgroup/job; mkdir -p $job
echo 6-11 > $job/cpuset.cpus; echo 1-2 > $job/cpuset.mems; echo 0 > $job/cgroup.procs; """
DENY_GPU_0 = """mkdir /run/devices; mount -t cgroup -o devices devices /run/devices; mkdir /run/devices/job
echo 'c 1:9 rwm' > /run/devices/job/devices.deny; echo 0 > /run/devices/job/cgroup.procs; """
ONE_RANK = "env RANK=0 WORLD_SIZE=1"
SCENARIOS = {
    "per_numa": "rankbind run --per-node numa $probe",
    "ompi4_default": "$ompi4 -n 2 rankbind run $probe",
    "ompi5_default": "$ompi5 -n 2 rankbind run $probe",
    "ompi4_bind_to": "$ompi4 -n 2 --bind-to core rankbind run $probe",
    "ompi5_bind_to": "$ompi5 -n 2 --bind-to core rankbind run $probe",
    "taskset": "taskset -c 4-11 rankbind run --per-node 2 $probe",
    "force": "taskset -c 0 rankbind run --per-node 2 --bind force $probe",
    "cpuset": CPUSET + "rankbind run --per-node 2 --bind force --memory bind $probe",
    "first_touch": "rankbind run --per-node 4 $pages",
    "preferred": "rankbind run --per-node 2 --memory preferred $pages",
    "bind": "rankbind run --per-node 4 --memory bind $pages",
    "interleave": "rankbind run --per-node 2 --memory interleave $pages",
    "inherited_policy": "numactl --membind 2 rankbind run --per-node 2 --memory interleave $probe",
    "late": "RANK=3 LOCAL_RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 RANKBIND_MEET=off $python $programs/vm_pages.py . late",
    "denied": "$python -S $programs/deny_mempolicy.py rankbind run --per-node 2 --memory bind $probe",
    "strict": "$python -S $programs/deny_mempolicy.py rankbind run --per-node 1 --memory bind --strict $probe",
    "driver": "driver",
    "per_gpu": "rankbind run --per-node gpu $probe",
    "ompi4_gpu": "$ompi4 -n 4 rankbind run $pages",
    "ompi5_gpu": "$ompi5 -n 4 rankbind run $probe",
    "one_visible": "mpiexec.mpich -n 2 sh -c 'CUDA_VISIBLE_DEVICES=$((3 - PMI_RANK)) exec rankbind run $0 $1' $probe",
    "device_cgroup": DENY_GPU_0 + "rankbind run --per-node gpu $probe",
    "ompi4_rankfile": "rankbind plan --as openmpi > file; $ompi4 -n 4 --rankfile file $probe",
    "ompi5_rankfile": "$ompi5 -n 4 --rankfile ../ompi4_rankfile/file $probe",
    "hydra_flags": "mpiexec.mpich -n 4 $(rankbind plan --as hydra) $probe",
    "numactl_flags": "$(rankbind plan --as numactl --memory bind | head -1) $probe",
    "far": f"""CUDA_VISIBLE_DEVICES=0; export CUDA_VISIBLE_DEVICES; gpu="$load --open /dev/nvidia3 --megabytes 64"
        inspect fault 1 {ONE_RANK} taskset -c 0-3 $gpu; inspect fixed 1 {ONE_RANK} rankbind run $gpu; true""",
    "shared": """export CUDA_VISIBLE_DEVICES=1,2; gpus="rankbind run --per-node gpu"
        inspect fault 2 $gpus $load --open /dev/nvidia2
        inspect fixed 2 $gpus sh -c "exec $load --open /dev/nvidia\\$((2 - RANKBIND_DEVICE_INDEX))"; true""",
    "full": f"""fill="$load --megabytes $(($(grep MemTotal /sys/devices/system/node/node3/meminfo | tr -dc 0-9 | cut -c2-) * 81 / 102400))"
        inspect fault 1 {ONE_RANK} numactl -N 3 --membind 3 $fill
        inspect fixed 1 {ONE_RANK} numactl -N 3 --preferred 3 $fill; true""",
    "checked": "mpiexec.mpich -n 4 -bind-to core rankbind check --json > fault.report; true",
}  # fmt: skip


@pytest.fixture(scope="module")
def vm(tmp_path_factory):
    return lab.boot(tmp_path_factory.mktemp("vm"), SCENARIOS)


def of_nodes(*nodes):
    return [cpu for node in nodes for cpu in range(4 * node, 4 * node + 4)]


BY_GPU = [of_nodes(node) for node in GPU_NODES]


@pytest.mark.parametrize(
    ("name", "cpus"),
    [
        ("per_numa", [of_nodes(node) for node in range(4)]),
        ("ompi4_default", [of_nodes(0, 1), of_nodes(2, 3)]),
        ("ompi5_default", [of_nodes(0, 1), of_nodes(2, 3)]),
        ("ompi4_bind_to", [[0, 1], [2, 3]]),
        ("ompi5_bind_to", [[0, 1], [2, 3]]),
        ("taskset", [of_nodes(1), of_nodes(2)]),
        ("force", [of_nodes(0, 1), of_nodes(2, 3)]),
        ("cpuset", [[6, 7], of_nodes(2)]),
        ("denied", [of_nodes(0, 1), of_nodes(2, 3)]),
        ("per_gpu", BY_GPU),
        ("ompi5_gpu", BY_GPU),
        ("one_visible", [BY_GPU[3], BY_GPU[2]]),
        ("device_cgroup", BY_GPU[1:]),
        ("ompi4_rankfile", BY_GPU),
        ("ompi5_rankfile", BY_GPU),
        ("hydra_flags", BY_GPU),
        ("numactl_flags", BY_GPU[:1]),
    ],
)
def test_cpus(vm, name, cpus):
    assert vm[name].cpus == cpus


def test_threads_and_device_indexes(vm):
    assert vm["ompi4_default"].ranks("threads") == ["4", "4"]
    assert vm["per_gpu"].ranks("threads") == [""] * 4
    assert vm["per_gpu"].ranks("index") == ["0", "1", "2", "3"]
    assert vm["one_visible"].ranks("index") == ["0", "0"]


@pytest.mark.parametrize(
    ("name", "policy", "nodes"),
    [
        ("first_touch", "default", [{0}, {1}, {2}, {3}]),
        ("preferred", "prefer (many):2-3", [{0, 1}, {2, 3}]),
        ("bind", "bind:3", [{0}, {1}, {2}, {3}]),
        ("interleave", "interleave:2-3", [{0, 1}, {2, 3}]),
        ("late", "prefer:3", [{3}]),
        ("ompi4_gpu", "default", [{node} for node in GPU_NODES]),
    ],
)
def test_pages(vm, name, policy, nodes):
    assert f" {policy} " in vm[name].ranks("pages")[-1]
    for pages, own in zip(vm[name].pages, nodes, strict=True):
        assert sum(pages.get(node, 0) for node in own) >= 0.95 * sum(pages.values()) > 0
        assert name != "interleave" or set(pages) == own


def test_memory_stays_in_the_cpuset_and_an_inherited_policy_is_kept(vm):
    assert vm["cpuset"].ranks("membind") == ["1", "2"]
    assert vm["inherited_policy"].ranks("membind") == ["2", "2"]
    assert vm["numactl_flags"].ranks("membind") == ["3"]


def test_a_denied_memory_call_is_one_warning_or_with_strict_an_error(vm):
    assert vm["denied"].files["stderr"].count("warning") == 1
    assert "Operation not permitted" in vm["denied"].files["stderr"]
    assert vm["strict"].files["status"] == "125"
    assert "0" not in vm["strict"].files


def findings(result, report):
    return {finding["code"]: finding["fix"] for finding in json.loads(result.files[f"{report}.report"])["findings"]}


@pytest.mark.parametrize(
    ("name", "fixes"),
    [
        ("far", {"far-cpus": "`rankbind run`", "far-memory": "`rankbind run`"}),
        ("shared", {"shared-device": "RANKBIND_DEVICE_INDEX"}),
        ("full", {"memory-limit": "`--preferred`"}),
    ],
)
def test_inspect_finds_the_fault_and_its_fix_cures_it(vm, name, fixes):
    found = findings(vm[name], "fault")
    assert set(found) == set(fixes)
    assert all(fixes[code] in found[code] for code in fixes)
    assert findings(vm[name], "fixed") == {}


def test_check_sees_a_far_binding_before_the_job_runs(vm):
    assert {"far-cpus", "one-core"} == set(findings(vm["checked"], "fault"))

"""CPUs and pages on a real four-node NUMA kernel, as numactl and numa_maps report them."""

import json
from pathlib import Path

import pytest

from support import docs
from support import vm as lab
from support.vm import GPU_NODES

pytestmark = pytest.mark.xdist_group("vm")  # one boot serves all


@pytest.fixture(scope="module")
def vm(tmp_path_factory):
    return lab.boot(tmp_path_factory.mktemp("vm"), Path(__file__).with_name("scenarios.sh"))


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
    assert vm["inherited"].ranks("membind") == ["2", "2"]
    assert vm["numactl_flags"].ranks("membind") == ["3"]


def test_a_denied_memory_call_is_one_warning_or_with_strict_an_error(vm):
    assert vm["denied"].files["stderr"].count("warning") == 1
    assert "[bind-failed]" in vm["denied"].files["stderr"]
    assert "Operation not permitted" in vm["denied"].files["stderr"]
    assert "warning" not in vm["cpuset"].files["stderr"]  # where the same call is allowed
    assert vm["strict"].files["status"] == "125"
    assert "0" not in vm["strict"].files


def findings(result, report):
    return {
        finding["code"]: finding["fix"]
        for finding in json.loads(result.files[f"{report}.report"])["findings"]
    }


@pytest.mark.parametrize(
    ("name", "fixes"),
    [
        ("far", {"far-cpus": "`rankbind run`", "far-memory": "`rankbind run`"}),
        ("shared", {"shared-device": "RANKBIND_DEVICE_INDEX"}),
        ("squeezed", {"shared-cpus": "`--bind-to none`"}),
        ("full", {"memory-limit": "`--preferred`"}),
        ("mixed", {"unknown-locality": "the launcher's own flags"}),
    ],
)
def test_a_fault_is_found_and_its_fix_cures_it(vm, name, fixes):
    found = findings(vm[name], "fault")
    assert set(found) == set(fixes)
    assert all(fixes[code] in found[code] for code in fixes)
    assert findings(vm[name], "fixed") == {}


def test_check_sees_a_far_binding_before_the_job_runs(vm):
    found = findings(vm["checked"], "fault")
    assert set(found) == {"far-cpus", "one-core"}
    assert found["far-cpus"].startswith("drop the launcher's binding flags")
    assert findings(vm["checked"], "fixed") == {}


@pytest.mark.parametrize(("command", "name"), docs.IN_THE_VM.items())
def test_the_docs_show_real_output(vm, command, name):
    docs.check_shown(command, vm[name].files["text"], docs.steady_in_the_vm)

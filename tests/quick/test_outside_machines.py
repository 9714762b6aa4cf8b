"""Real machines' own files and their centres' maps, beside hwloc's tools. See docs/testing.md."""

import json
import re
import shutil

import pytest

from rankbind.base.cpulist import parse_list, parse_mask
from rankbind.machine.load import load
from support import machines
from support.local import run, succeeded
from support.needs import need_programs, outside_machines


def described(site):
    offset = site["smt_sibling_offset"]
    nodes = {}
    for node in site["numa"]:
        cpus = parse_list(node["cpus"])
        firsts = sorted(cpu for cpu in cpus if not offset or cpu - offset not in cpus)
        nodes[node["id"]] = (
            node["socket"] or 0,
            [[cpu, cpu + offset] if offset else [cpu] for cpu in firsts],
        )
    gpus = [
        machines.Gpu(
            gpu["vendor"].replace("habana", "gaudi"),
            gpu["numa"],
            gpu["pci"] or "",
            parts=gpu.get("tiles", 1),
        )
        for gpu in site["gpus"]
    ]
    return machines.Spec(nodes, site["l3_group_cores"], gpus, allowed=site["allowed_cpus"])


def test_published_bindings_and_localities(plan):
    sites = json.loads((outside_machines() / "site_bindings.json").read_text())["machines"]
    sites = [site for site in sites if site["kind"] != "example"]
    assert len(sites) >= 13
    for site in sites:
        spec = described(site)
        ranks = plan(spec, "--policy", "spread" if site["name"] == "levante-gpu" else "exclusive")
        core_of = {cpu: core[0] for core in spec.cores() for cpu in core}
        cores = [{core_of[cpu] for cpu in rank["cpus"]} for rank in ranks]
        assert len(ranks) == len(site["published"])
        assert sum(map(len, cores)) == len(set().union(*cores))
        for row in site["published"]:
            gpu = site["gpus"][row["gpu"]]
            own = cores[row["gpu"] * gpu.get("tiles", 1) + row.get("tile", 0)]
            if site["kind"] == "binding" and site["name"] != "aurora":
                assert own == {core_of[cpu] for cpu in parse_list(row["cpus"])}, site["name"]
            else:
                assert own <= spec.cpus(gpu["numa"]), site["name"]


def test_tioga_gives_lumis_order(plan):
    ranks = plan(outside_machines() / "hwloc-xml/eas-tioga.xml")
    assert [rank["cpus"][0] for rank in ranks] == [48, 56, 16, 24, 0, 8, 32, 40]


def hwloc_sets(source, kind):
    options = ["--disallowed", "--only", kind, "--cpuset-only"]
    listing = run("lstopo-no-graphics", "--input", source, *options).stdout
    return {parse_mask(word) for word in listing.split() if word != "0x0"}


def grouped(machine, key):
    groups = {}
    for core in machine.cores:
        groups.setdefault(key(core), set()).update(core.cpus)
    return {frozenset(cpus) for name, cpus in groups.items() if name not in (None, -1)}


def compare_with_hwloc(source, machine):
    for kind, key in (
        ("core", lambda c: c.cpus),
        ("package", lambda c: c.socket),
        ("l3", lambda c: c.l3),
    ):
        if expected := hwloc_sets(source, kind):
            assert grouped(machine, key) == expected, (source, kind)
    # hwloc merges nodes without memory, and invents one for CPUs that have none.
    if all(node.has_memory for node in machine.numa) and all(
        c.numa is not None for c in machine.cores
    ):
        assert grouped(machine, lambda core: core.numa) <= hwloc_sets(source, "numa"), source


def test_xml_files_agree_with_hwloc(plan):
    need_programs("lstopo-no-graphics", "hwloc-calc")
    paths = sorted((outside_machines() / "hwloc-xml").glob("*.xml"))
    assert len(paths) >= 16
    for path in paths:
        machine = load(str(path))
        assert all(rank["cpus"] for rank in plan(path))
        if 'version="3.0"' in path.read_text():
            assert (len(machine.cores), len(machine.devices)) == (
                4,
                16,
            )  # too new for Debian's hwloc
        elif hwloc_sets(path, "pu"):
            compare_with_hwloc(path, machine)
            for device in machine.devices:
                near = parse_mask(
                    succeeded(
                        run("hwloc-calc", "-i", path, "--disallowed", f"pci={device.pci}")
                    ).stdout
                )
                assert near <= (machine.cpus_of(device.numa) or machine.cpus), (path, device)
                assert len({core.numa for core in machine.cores if core.cpus[0] in near}) == len(
                    device.numa
                )


def unpacked(archive, folder):
    folder.mkdir()
    succeeded(run("tar", "-xf", archive, "-C", folder))
    return next(folder.iterdir())


def test_copied_trees_agree_with_hwloc(tmp_path, plan):
    need_programs("lstopo-no-graphics")
    archives = sorted((outside_machines() / "sysfs").iterdir())
    assert len(archives) >= 5
    for number, archive in enumerate(archives):
        root = unpacked(archive, tmp_path / str(number))
        machine = load(str(root))
        assert {frozenset([cpu]) for cpu in machine.cpus} == hwloc_sets(root, "pu")
        compare_with_hwloc(root, machine)
        allowed = run("lstopo-no-graphics", "--input", root, "--only", "pu").stdout
        assert machine.allowed_cpus == set(map(int, re.findall(r"P#(\d+)", allowed)))
        assert all(rank["cpus"] for rank in plan(root))


@pytest.mark.parametrize(
    ("name", "count", "functions"), [("mi210-xgmi-pcie", 8, 8), ("mi300-cpx", 63, 8)]
)
def test_kfd_topologies(tmp_path, tree, plan, name, count, functions):
    copy = unpacked(outside_machines() / f"kfd/topo-{name}.tar.gz", tmp_path / "kfd")
    root = tree(machines.regular(2, 1, 32))
    shutil.copytree(next(copy.rglob("nodes")), f"{root}/sys/devices/virtual/kfd/kfd/topology/nodes")
    addresses = [rank["devices"][0]["pci"] for rank in plan(root)]
    assert (len(addresses), len(set(addresses))) == (count, functions)
    if count == 8:
        assert [address[5:7] for address in addresses] == [
            "63",
            "43",
            "03",
            "26",
            "e3",
            "c3",
            "83",
            "a3",
        ]

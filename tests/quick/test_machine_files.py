"""Snapshots, hwloc XML and copied trees, whole and damaged; and what `plan` prints."""

import gzip
import json
import os
from xml.etree import ElementTree

import pytest

from rankbind.machine import hwloc, snapshot, sysfs
from support import machines, sites
from support.local import rankbind, refused, run, succeeded
from support.needs import PROJECT, need_programs

STORED = PROJECT / "tests/data/snapshot-v1.json"
_XML = '<topology version="2.0"><object cpuset="0x1"><object {}/></object></topology>'


def test_a_version_1_snapshot_opens_whole(plan):
    """Users keep these. The file must never be regenerated: add one for each new version."""
    text = STORED.read_text()
    assert json.loads(snapshot.dump(snapshot.parse(text))) == json.loads(text)
    assert [rank["cpus"][0] for rank in plan(STORED)] == [49, 57, 17, 25, 1, 9, 33, 41]


@pytest.mark.parametrize("spec", [sites.lumi, sites.aurora, sites.juwels_booster, sites.four_gh200])
def test_a_snapshot_plans_as_its_machine_does(plan, tree, tmp_path, spec):
    root = tree(spec())
    (tmp_path / "node.json").write_text(succeeded(rankbind("snapshot", "--machine", root)).stdout)
    assert plan(tmp_path / "node.json") == plan(root)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_this_machines_snapshot(tmp_path):
    text = succeeded(rankbind("snapshot")).stdout
    (tmp_path / "node.json").write_text(text)
    assert f'"{os.uname().nodename}"' not in text
    stored = rankbind("plan", "--json", "--machine", tmp_path / "node.json")
    assert succeeded(stored).stdout == rankbind("plan", "--json").stdout


def test_a_snapshot_identifies_nothing(tree):
    spec = sites.juwels_booster()
    spec.nics.append(machines.Nic("enx0a1b2c3d4e5f", 0, "ethernet"))
    text = snapshot.dump(sysfs.read(tree(spec)))
    assert "GPU-" not in text
    assert "0a1b2c" not in text


def test_files_saved_on_windows(plan, tmp_path):
    (tmp_path / "node").write_bytes(STORED.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert plan(tmp_path / "node") == plan(STORED)


def test_a_file_copied_out_of_a_ticket(plan, tmp_path):
    (tmp_path / "node").write_text(f"```json\n{STORED.read_text()}```\n")
    assert plan(tmp_path / "node") == plan(STORED)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:900], "truncated"),
        (lambda text: "", "is empty"),
        (lambda text: '{"name": "something else"}', "lacks"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer snapshot version 2"),
        (lambda text: text.replace('"socket": 0', '"socket": "0"'), "'socket' should be"),
        (lambda text: text.replace('"cores"', '"kores"'), "'cores' is missing"),
        (lambda text: text.replace('"1,65"', '"0-99999999"'), "limit"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: "Architecture: x86_64", "neither a snapshot nor hwloc XML"),
        (lambda text: '<topology version="2.0"><object type="Machine"', "truncated"),
        (lambda text: '<topology version="4.0"><object/></topology>', "newer hwloc format"),
        (lambda text: '<topology><object><object type="PU"/></object></topology>', "os_index"),
        (lambda text: _XML.format('type="PU" os_index="65536"'), "limit is 65536"),
        (lambda text: _XML.format('type="PU" os_index="-1"'), "limit is 65536"),
        (lambda text: _XML.format(f'type="Core" cpuset="0x1{"," * 2048}0x0"'), "limit of 65536"),
        (lambda text: "<system><cpu/></system>", "not an hwloc topology"),
        (lambda text: '<!DOCTYPE a [<!ENTITY b "c">]><topology/>', "entities"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, damage, cause):
    (tmp_path / "node").write_text(damage(STORED.read_text()))
    refused(rankbind("plan", "--machine", tmp_path / "node"), 2, str(tmp_path / "node"), cause)


def test_a_compressed_file_is_not_taken_for_badly_encoded_text(tmp_path):
    (tmp_path / "node.json.gz").write_bytes(gzip.compress(STORED.read_bytes()))
    refused(rankbind("plan", "--machine", tmp_path / "node.json.gz"), 2, "unpack it first")


def test_other_bad_paths(tmp_path):
    refused(rankbind("plan", "--machine", "/dev/zero"), 2, "limit of 64 MB")
    refused(rankbind("plan", "--machine", tmp_path / "absent"), 2, "cannot read")
    refused(rankbind("plan", "--machine", tmp_path), 2, "lists no CPU")
    refused(rankbind("plan", "--machine", STORED, "--allowed", "500"), 2, "--allowed gives 500")
    refused(rankbind("plan", "--machine", STORED, "--inherited", "1:2", "--ranks", 3), 2, "2 masks")
    refused(
        rankbind("plan", "--machine", STORED, "--svg", tmp_path / "no/map.svg"), 2, "cannot write"
    )


@pytest.mark.parametrize("flags", [[], ["--export-xml-flags", "v1"]])
def test_xml_that_hwloc_writes(flags):
    need_programs("lstopo-no-graphics")
    shape = "package:2 numa:2 l3:2 core:3 pu:2"
    text = succeeded(run("lstopo-no-graphics", "--input", shape, "--of", "xml", *flags)).stdout
    cores = hwloc.parse(text).cores
    expected = [((2 * n, 2 * n + 1), n // 6, n // 12, n // 3 * 6) for n in range(24)]
    assert [core[:4] for core in cores] == expected


def test_xml_format_3_with_devices(plan, tmp_path):
    def package(number, cpuset, address, names):
        devices = "".join(f'<object type="OSDev" name="{name}" osdev_type="12"/>' for name in names)
        return f"""<object type="Package" os_index="{number}" cpuset="{cpuset}">
          <object type="NUMANode" os_index="{number}" cpuset="{cpuset}" local_memory="1"/>
          <object type="PCIDev" pci_busid="{address}" pci_type="1200 [1002:74a0] [0:0] 00 00">
          {devices}</object></object>"""

    path = tmp_path / "node.xml"
    head, tail = (
        '<topology version="3.0"><object type="Machine" cpuset="0xf">',
        "</object></topology>",
    )
    for names, expected in (
        (
            (["rsmi2"], ["rsmi0", "rsmi1"]),
            [([2], "0000:02:00.0"), ([3], "0000:02:00.0"), ([0, 1], "0000:01:00.0")],
        ),
        (([], []), [([0, 1], None), ([2, 3], None)]),  # AMD's order is not PCI order: unknown
        ((["rsmi0"], ["rsmi1"]), [([0, 1], None), ([2, 3], None)]),  # ROCm 6.1 sorts these
        (
            (["rsmi0", "opencl0d1"], ["rsmi1", "opencl0d0"]),
            [([2, 3], "0000:02:00.0"), ([0, 1], "0000:01:00.0")],
        ),
        (
            (["rsmi0", "renderD129"], ["rsmi1", "renderD128"]),
            [([2, 3], "0000:02:00.0"), ([0, 1], "0000:01:00.0")],
        ),
    ):
        packages = package(0, "0x3", "0000:01:00.0", names[0]) + package(
            1, "0xc", "0000:02:00.0", names[1]
        )
        path.write_text(head + packages + tail)
        assert [(rank["cpus"], rank["devices"][0]["pci"]) for rank in plan(path)] == expected


@pytest.mark.parametrize(
    ("dialect", "start"),
    [
        ("srun", "--ntasks-per-node=8 --cpu-bind=mask_cpu:0xfe000000000000,0xfe00000000000000,"
         "0xfe0000,0xfe000000,0xfe,0xfe00,0xfe00000000,0xfe0000000000\n"),
        ("pals", "--ppn 8 --cpu-bind=list:49-55:57-63:17-23:25-31:1-7:9-15:33-39:41-47\n"),
        ("numactl", "numactl --physcpubind=49-55\nnumactl --physcpubind=57-63\n"),
    ],
)  # fmt: skip
def test_lumis_own_masks(dialect, start):
    result = rankbind("plan", "--machine", STORED, "--reserve", "64-127", "--as", dialect)
    assert succeeded(result).stdout.startswith(start)


def test_names_stay_text_and_output_fits_a_ticket(tmp_path):
    nasty = "<b>&[red]\\u001b[2J"
    (tmp_path / "node").write_text(STORED.read_text().replace("hsn0", nasty))
    text = succeeded(rankbind("plan", "--machine", tmp_path / "node")).stdout
    assert "<b>&[red]\\x1b[2J" in text
    assert text.isascii()
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    succeeded(rankbind("plan", "--machine", tmp_path / "node", "--svg", tmp_path / "map.svg"))
    assert "<b>&[red]\\x1b[2J" in ElementTree.parse(tmp_path / "map.svg").getroot().itertext()

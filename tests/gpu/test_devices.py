"""The devices' order, the masks, the binding and an all-reduce, against the vendor's runtime."""

import functools
import json
import unittest

from rankbind.base import cpulist
from rankbind.machine import vendors
from support import local
from support.gpu_host import RANKS, host, new_folder
from support.local import records, succeeded

VENDORS = {"confirmed by CUDA": "nvidia", "confirmed by HIP": "amd"}


@functools.cache
def checked(*flags, **variables):
    result = host().rankbind("check", "--json", "--per-node", "gpu", *flags, **variables)
    assert result.returncode in (0, 1), result.stdout + result.stderr
    return json.loads(result.stdout)


@functools.cache
def trained(*flags, **variables):
    folder = new_folder()
    command = host().program("on_gpu", folder)
    succeeded(host().rankbind("run", "--per-node", "gpu", *flags, *command, **variables))
    return records(folder)


def planned(report):
    return [row["devices"][0].rpartition(".")[0] for row in report["nodes"][0]["ranks"]]


class Devices(unittest.TestCase):
    def test_the_runtime_confirms_the_plan(self):
        self.assertIn(checked()["devices"], [[text] for text in VENDORS])
        self.assertEqual(checked()["job"]["world_size"], host().gpus)

    def test_each_rank_gets_its_planned_device(self):
        self.assertEqual([rank["pci"] for rank in trained()], planned(checked()))

    def test_no_rank_has_a_context_on_another_device(self):
        self.assertEqual([rank["other_contexts"] for rank in trained()], [[]] * host().gpus)

    def test_an_isolated_rank_sees_that_device_alone(self):
        seen = [(rank["pci"], rank["visible"]) for rank in trained("--isolate-device")]
        self.assertEqual(seen, [(address, 1) for address in planned(checked())])

    def test_a_reversed_mask_reverses_the_plan(self):
        name = vendors.find(VENDORS[checked()["devices"][0]]).masks[0]
        entries = host().variables.get(name, ",".join(map(str, range(host().gpus))))
        mask = {name: ",".join(entries.split(",")[::-1])}
        self.assertEqual(checked(**mask)["devices"], checked()["devices"])
        self.assertEqual(planned(checked(**mask)), planned(checked())[::-1])
        self.assertEqual([rank["pci"] for rank in trained(**mask)], planned(checked(**mask)))

    def test_ranks_are_bound_apart_and_next_to_their_devices(self):
        held = {cpu for rank in trained() for cpu in rank["cpus"]}
        if len(held) >= len(trained()):
            local.check_disjoint(trained())
        for rank in trained():
            if rank["near"] is None:
                self.skipTest("sysfs does not show where the devices are")
            near = cpulist.parse_list(rank["near"])
            self.assertTrue(near & set(rank["cpus"]) or not near & held, rank)

    def test_several_ranks_reduce_even_on_one_device(self):
        folder = new_folder()
        succeeded(host().run_ranks([], host().program("on_gpu", folder)))
        results = [(rank["backend"], rank["total"]) for rank in records(folder)]
        self.assertEqual(results, [("nccl", RANKS * (RANKS + 1) // 2)] * RANKS)

    def test_check_runs_a_collective(self):
        self.assertEqual(checked("--collective", "--python", host().python)["collective"], "passed")

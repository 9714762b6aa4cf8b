"""--watch beside NCCL or RCCL, with several ranks on as little as one GPU."""

import json
import sys
import unittest

from support import faults
from support.gpu_host import host, new_folder
from support.local import succeeded

# These can be true of tiny steps on ranks that share a device or a core.
REMARKS = ("cpu-starved", "uneven-steps", "slow-rank", "host-bound", "transfer-bound", "slowing")
REMARKS += ("not-watched",)


def hang_timeout():
    return 8 if host().is_emulated else 20  # the real NCCL takes its time to set up


def watched(command):
    report = new_folder() / "report.json"
    result = host().run_ranks(["--hang-timeout", hang_timeout(), "--report", report], command)
    assert report.exists(), result.stderr
    findings = json.loads(report.read_text())["findings"]
    return result, [finding for finding in findings if finding["code"] not in REMARKS]


class Watch(unittest.TestCase):
    def check_fault(self, fault):
        result, verdicts = watched(host().program("faulty", fault, 1, 5, 50))
        named = [(found["code"], found["ranks"], found["line"]) for found in verdicts]
        expected = (faults.FAULTS[fault].code, [1], faults.line_of(fault))
        self.assertEqual(named, [expected], result.stderr)
        self.assertNotEqual(result.returncode, 0, result.stderr)

    def test_an_exception(self):
        self.check_fault("raise")

    def test_an_exception_behind_destroy_process_group(self):
        self.check_fault("finally")

    def test_a_killed_rank(self):
        self.check_fault("kill")

    def test_a_rank_that_leaves(self):
        self.check_fault("leave")

    def test_a_stall(self):
        self.check_fault("sleep")

    def test_a_mismatch(self):
        self.check_fault("mismatch")

    def test_a_healthy_job_with_graphs(self):
        """Its replays alone last longer than the timeout."""
        result, verdicts = watched(host().program("gpu_steps", "graphs", 2.5 * hang_timeout()))
        self.assertEqual((result.returncode, verdicts), (0, []), result.stderr)

    def test_the_same_steps_run_with_and_without_watching(self):
        """The cost is printed, not asserted: it depends on what else the machine is doing."""
        seconds, rounds = (1, 1) if host().is_emulated else (5, 3)
        command = host().program("gpu_steps", "eager", seconds)
        for _ in range(rounds):
            plain = float(succeeded(host().run_ranks([], command)).stdout.split()[-1])
            result, verdicts = watched(command)
            self.assertEqual((result.returncode, verdicts), (0, []), result.stderr)
            step = float(result.stdout.split()[-1])
            cost = f"{plain * 1000:.2f} ms, watched {step * 1000:.2f} ms ({step / plain - 1:+.1%})"
            print(f"\nA step: {cost}", file=sys.stderr)

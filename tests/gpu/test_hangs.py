"""Hangs, crashes and their healthy look-alikes under NCCL: rows of tests/cases_gpu/cases.txt.

On the emulator the rows take turns with two releases of torch. ALL_CASES=1 runs each with both, and
adds the rows that differ little from others. The right answers are model-labelled.
"""

import json
import re
import unittest
from dataclasses import dataclass, field

from rankbind.findings.catalogue import SLOWDOWNS
from support import simgpu
from support.gpu_host import host, new_folder
from support.needs import combinations

STUCK, MISMATCH, FAILED = "rank-stuck", "collective-mismatch", "rank-failed"
ASLEEP = "time.sleep(1e6)"
ITEM = {"ITEM_EVERY": 1}
AHEAD = {"KERNELS": 120}  # the launch queue then holds several steps


@dataclass(frozen=True)
class Row:
    command: str
    knobs: dict = field(default_factory=dict)
    code: str = ""  # empty for a healthy job
    ranks: tuple = (1,)
    line: str = ""  # text on the line that the verdict gives
    words: tuple = ()
    status: int | None = 124  # None for any failure
    versions: tuple = simgpu.VERSIONS

    @property
    def needs_emulator(self):
        return "illegal" in self.command or any(name.startswith("SIMGPU") for name in self.knobs)


def healthy(command, knobs, **more):
    return Row(command, knobs, status=0, **more)


def sleeper(command, knobs=None, call="all_reduce", **more):
    return Row(command, knobs or {}, STUCK, line=ASLEEP, words=(f"Rank 0 .* in {call}",), **more)


def stuck_gpu(command, knobs, ranks=(1,), **more):
    words = (r"on \S+ keeps", r"GPU \d \(.*0000:", "its own kernels")
    return Row(command, knobs, STUCK, ranks, words=words, **more)


OLD, NEW = simgpu.VERSIONS[:1], simgpu.VERSIONS[1:]
# By default, the watchdog sleeps for a minute before it aborts a rank.
TIMES_OUT = {**ITEM, "TIMEOUT": 8, "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 100}
ROWS = {
    "a_ddp": healthy("train.py", {"STEPS": 20}),
    "a_fsdp": healthy("train.py", {"STEPS": 20, "FSDP": 1}),
    "b_item": sleeper("train.py sleep", ITEM),
    "b_queue": sleeper("train.py sleep"),
    "b_fsdp": sleeper("train.py sleep", {"FSDP": 1, "ITEM_EVERY": 10}, "all_gather"),
    "c_raise": Row("train.py raise", ITEM, FAILED, line="raise ValueError", status=1),
    "c_illegal": Row(
        "train.py illegal", ITEM, FAILED, words=("illegal memory access", "later call"), status=None
    ),
    "c_oom": Row("train.py oom", ITEM, FAILED, line="torch.empty", words=("memory",), status=1),
    "d_extra": Row("train.py extra", ITEM, MISMATCH, line="all_reduce", words=("of 1 float32",)),
    "d_ahead": Row("train.py extra", AHEAD, MISMATCH, line="all_reduce", words=("of 1 float32",)),
    "d_passes": Row(
        "train.py extra",
        {**AHEAD, "STEPS": 20, "SIMGPU_MISMATCH_PASSES": 1},
        MISMATCH,
        line="all_reduce",
        versions=OLD,
    ),
    "e_timeout": sleeper("train.py sleep", TIMES_OUT, status=None),
    "e_slow_abort": sleeper(
        "train.py sleep", {**TIMES_OUT, "SIMGPU_ABORT_MS": 1500}, call="", status=None
    ),
    "e_kernel": stuck_gpu("train.py kernel", TIMES_OUT, status=None),
    "f_sync": stuck_gpu("train.py kernel-sync", ITEM, line="synchronize"),
    "f_item": stuck_gpu("train.py kernel", ITEM | AHEAD),
    "f_queue": stuck_gpu("train.py kernel", ITEM),
    "l_sync": healthy("train.py long-sync", {"STEPS": 16, **ITEM}),
    "l_queued": healthy("train.py long", {"STEPS": 16, **ITEM, **AHEAD}),
    "m_first": sleeper("more.py first"),
    "m_barrier": sleeper("more.py barrier", call="barrier"),
    "m_p2p": sleeper("more.py p2p", call="(send|recv)"),
    "m_send": sleeper("more.py send", call="recv"),
    "m_coalesced": sleeper("more.py coalesced"),
    "m_save": sleeper("more.py save"),
    "m_index": sleeper("more.py index"),
    "m_uneven": Row("more.py uneven", code="rank-left", status=None),
    "m_eval": stuck_gpu("more.py rank0-eval", {}, ranks=(0,)),
    "n_graph": healthy("graph.py", {}),
    "n_library": healthy("library_graph.py", {}, versions=OLD),
    "n_hang": sleeper("graph.py sleep"),
    "o_groups": Row("crossed.py groups", code=MISMATCH, ranks=None, words=("different groups",)),
    "o_sends": Row("crossed.py sends", code=MISMATCH, ranks=None, words=("wait for each other",)),
    "o_buffered": Row(
        "crossed.py sends", {"SIMGPU_BUFFERED_BYTES": 1 << 30}, status=0, versions=NEW
    ),
}
# In these the watchdog ends a rank, which the two releases do differently.
ON_BOTH = ("c_illegal", "e_slow_abort")
# Each of these differs little from a row beside it.
NEAR_TWINS = ("b_item", "d_extra", "f_queue", "l_sync", "m_send")


class Hangs(unittest.TestCase):
    def check(self, row, version):
        if not host().is_emulated and row.needs_emulator:
            self.skipTest("only on the emulator")
        script, *arguments = row.command.split()
        python = simgpu.python(version) if host().is_emulated else host().python
        report = new_folder() / "report.json"
        limit = 5 if host().is_emulated else 10  # the real NCCL takes its time to set up
        flags = ["--report", report, *([] if "TIMEOUT" in row.knobs else ["--hang-timeout", limit])]
        command = [python, simgpu.CASES / script, *arguments]
        result = host().run_ranks([*flags, "--shutdown-timeout", 2], command, 2, **row.knobs)
        said = result.stderr[-3000:]
        # Beside other tests, or on a shared GPU, any job may truly be slow.
        findings = json.loads(report.read_text())["findings"]
        verdicts = [f for f in findings if f["code"] not in (*SLOWDOWNS, "not-watched")]
        self.assertEqual([f["code"] for f in verdicts], [row.code] if row.code else [], said)
        if row.status is None:
            self.assertNotEqual(result.returncode, 0, said)
        else:
            self.assertEqual(result.returncode, row.status, said)
        for found in verdicts:
            if row.ranks is not None:
                self.assertEqual(tuple(found["ranks"]), row.ranks, said)
            if row.line:
                lines = (simgpu.CASES / script).read_text().splitlines()
                self.assertIn(row.line, lines[found["line"] - 1], said)
            text = f"{found['message']} {found['fix']}"
            self.assertEqual([word for word in row.words if not re.search(word, text)], [], said)
            self.assertNotIn("--stall", found["fix"])


def _add_test(name, row, version):
    setattr(
        Hangs, f"test_{name}_{version.replace('.', '_')}", lambda self: self.check(row, version)
    )


for _number, (_name, _row) in enumerate(ROWS.items()):
    _usual = _row.versions if _name in ON_BOTH else [_row.versions[_number % len(_row.versions)]]
    for _version in combinations(_row.versions, [] if _name in NEAR_TWINS else _usual):
        _add_test(_name, _row, _version)

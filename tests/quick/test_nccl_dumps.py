"""Real hangs of a 16-rank Megatron job under NCCL, whose licence keeps them out of this repository.

They hold only the flight recorder, so this is the evidence of ranks whose calls were not logged.
"""

import json
import os
from pathlib import Path

import pytest

from rankbind.base import codec
from rankbind.watch.hook import probe_recorder
from rankbind.watch.hook.facts import Entry
from rankbind.watch.interpret import calls
from support.evidence import still, verdict


def evidence(rank, dump):
    members = {name: json.loads(group["ranks"]) for name, group in dump["pg_config"].items()}
    rows = probe_recorder.summarise(dump["entries"], members)
    entries = [codec.decode(Entry, json.dumps(row)) for row in rows]
    counts = probe_recorder.counts_in(json.dumps(dump["pg_status"]).encode())
    waited = 9.0 if any(enqueued != completed for enqueued, completed in counts) else 0.0
    groups = calls.from_recorder(entries, still(rank))
    return still(rank, size=16, logs_calls=False, groups=groups, waited=waited)


@pytest.mark.parametrize("name", ["lock_gil_1st", "lock_gil_2nd", "gpu_error_1st", "gpu_error_2nd"])
def test_no_innocent_rank_is_named(name):
    if not (folder := os.environ.get("OUTSIDE_DUMPS")):
        pytest.skip("OUTSIDE_DUMPS does not name a folder of real flight-recorder dumps")
    case = json.loads(Path(folder, f"{name}.json").read_text())
    found = verdict([evidence(int(rank), dump) for rank, dump in case["dumps"].items()])
    # After a GPU's error the faulty ranks wait too, and only NVML could tell them apart.
    named = ("rank-stuck", case["faulty_ranks"]) if "lock_gil" in name else ("all-stuck", [])
    assert (found.code, list(found.ranks)) == named


@pytest.mark.parametrize("members", [[3], [0, 1, 2], [1, 9, 17], [0, 1, 5, 7, 9, 10], [0, 2, 3]])
def test_a_groups_members_survive_as_ranges(members):
    assert [rank for run in probe_recorder.as_ranges(members) for rank in range(*run)] == members

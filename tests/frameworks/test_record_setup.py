"""What the record says that a job ran with, under torch's CUDA wheel on emulated GPUs."""

import json

from support import simgpu


def test_versions_and_unused_gpus_are_recorded_without_making_a_context(tmp_path):
    contexts = tmp_path / "contexts"
    knobs = {"STEPS": 8, "GPU_MS": 20, "SIMGPU_DEVICES": 4, "SIMGPU_CONTEXTS": contexts}
    job = simgpu.watch("train.py", NCCL_ALGO="Ring", **knobs)
    setup = job.report["setup"]
    assert job.status == 0, job.stderr
    assert setup["torch"].startswith("2.11") and setup["cuda"] and setup["nccl"].startswith("2.")
    assert "NCCL_ALGO=Ring" in setup["settings"] and setup["gpu"] == "Emulated A100"
    assert (setup["gpus_held"], setup["gpus_used"]) == (4, 2)
    assert len([json.loads(line) for line in contexts.read_text().splitlines()]) == 2
    assert job.report["steps"]["count"] == 8 and job.report["device_idle"] is not None

"""A debug setting and growing GPU memory are seen in a real job, on an emulated GPU."""

from support import cases, simgpu
from support.slow_jobs import SlowJob


def test_anomaly_detection_and_a_leak():
    case = SlowJob("gpu/left_on", codes=())
    job = simgpu.watch(case.script, ranks=1)
    found = {finding["code"]: finding for finding in job.findings}
    assert job.status == 0 and set(found) == {"debug-setting", "memory-growth"}, job.stderr
    assert cases.shows(found["debug-setting"], case.script, case.lines)
    assert "GPU memory" in found["memory-growth"]["message"]

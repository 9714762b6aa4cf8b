"""What every form of the product must do, wherever it is installed."""

import json

from support import local

_SCRIPT = """import os

if os.environ["RANK"] == "1":
    raise ValueError("planted")
"""


def check_watched_crash(rankbind, folder, wrapper=()):
    """`rankbind` is the command's words. Both the verdict and `report` must name the line."""
    (folder / "crash.py").write_text(_SCRIPT)
    flags = ["--per-node", 2, "--watch", "--log-dir", "logs"]
    job = local.run(*rankbind, "run", *flags, *wrapper, "crash.py", cwd=folder)
    assert job.returncode == 1, job.stderr
    assert "[rank-failed]: rank 1 " in job.stderr
    assert "crash.py:4" in job.stderr
    text = local.succeeded(local.run(*rankbind, "report", "logs", cwd=folder)).stdout
    assert "failed with status 1" in text
    assert "crash.py:4" in text
    data = local.succeeded(local.run(*rankbind, "report", "--json", "logs", cwd=folder)).stdout
    (finding,) = json.loads(data)["findings"]
    assert (finding["code"], finding["ranks"], finding["line"]) == ("rank-failed", [1], 4)

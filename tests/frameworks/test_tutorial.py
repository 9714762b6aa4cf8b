"""The tutorial's own commands print what it shows, and the fixes that they print work."""

import re
import shutil
import socket

import pytest

from rankbind.findings.catalogue import SLOWDOWNS
from support import docs, local
from support.needs import need_modules, need_two_cores

TRAIN, HANG, SLOW, SLOW_REPORT, FASTER, KILLED, KILLED_REPORT = docs.commands([docs.TUTORIAL])
HOST = re.escape(socket.gethostname().partition(".")[0])
# On a loaded machine any of these may be true of any job, so only the slow job's is compared.
SLOWDOWN = rf"(?m)^(rankbind: )?warning \[({'|'.join(SLOWDOWNS)})\].*\n(  .*\n)*"


@pytest.fixture
def folder(tmp_path):
    need_modules("torch")
    need_two_cores()
    return shutil.copytree(local.EXAMPLES / "tutorial", tmp_path / "tutorial")


def enter(command, folder, status=0):
    """The output as the docs show it: on a host named laptop, with `...` for torch's own lines."""
    exports = dict(re.findall(r"(?m)^export (\w+)=(\w+)", docs.TUTORIAL.read_text()))
    result = local.run("sh", "-c", f"{command} 2>&1", cwd=folder, env=exports)
    assert result.returncode == status, result.stdout
    text = re.sub(rf"\bon {HOST}\b[\w.-]*(?<!\.)", "on laptop", result.stdout)
    if command.startswith("rankbind report"):
        return text
    parts = re.split(r"(?m)(^rankbind: .*\n(?:  .*\n)*|^step .*\n)", text)
    return "".join(part if n % 2 else "...\n" * bool(part) for n, part in enumerate(parts))


def without_slowdown(text):
    return re.sub(SLOWDOWN, "", text)


def steady(text):
    """The words, without times, shares, sizes, and where a sample has happened to find a rank."""
    rows = r"\.\.\.|collect garbage .*|  Called from .*|They are at:| +\d+%  .*"
    text = re.sub(rf"(?m)^({rows})$|[█▉▊▋▌▍▎▏]", "", text)
    text = re.sub(r"(?s)It ran for .*?\n\n", "", text)
    text = " ".join(text.split())
    for varying in (
        r"last seen at \S+ in [\w<>]+",
        r", or had yet to notice",
        r"The busiest rank used .*? CPUs?\.",
        r"Next time, request .*? a node\.",
        r"\d+-\d+-\d+|\d+:\d+:\d+",
        r"[\d.-]+( ?%| s\b| [MG]iB| cores?| threads?| times)",
        r"(?<=num_workers to )\d+",
    ):
        text = re.sub(varying, "", text)
    return text.split()


def test_a_healthy_job(folder):
    docs.check_shown(TRAIN, enter(TRAIN, folder), steady)


def test_the_hang_and_its_fix(folder):
    docs.check_shown(HANG, without_slowdown(enter(HANG, folder, 124)), steady)
    (fixed,) = re.findall(r"(?s)```python\n(.*?)```", docs.TUTORIAL.read_text())
    script = folder / "hang.py"
    script.write_text(re.sub(r"(?s)    if step.*(?=finish\(\))", fixed, script.read_text()))
    assert "step 60" in enter(HANG, folder)


def test_the_slow_loader_and_its_fix(folder):
    output = enter(SLOW, folder)
    if output.count("warning [") > 1 or re.search(r"cpu-starved|\]: rank \d", output):
        pytest.skip(f"other processes have slowed the job too:\n{output}")
    docs.check_shown(SLOW, output, steady)
    report = enter(SLOW_REPORT, folder)
    docs.check_shown(SLOW_REPORT, report, steady)
    assert "60 steps of" in " ".join(report.split()) and "%  slow.py:15 in __getitem__" in report
    docs.check_shown(FASTER, without_slowdown(enter(FASTER, folder)), steady)


def test_the_kill(folder):
    output = enter(KILLED, folder)
    docs.check_shown(KILLED, without_slowdown(output), steady)
    if not re.search(SLOWDOWN, output):
        docs.check_shown(KILLED_REPORT, enter(KILLED_REPORT, folder), steady)


def test_the_crash(folder):
    docs.check_shown(docs.CRASH, without_slowdown(enter(docs.CRASH, folder, 1)), steady)

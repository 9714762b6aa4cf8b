"""Each release's flags, variables, JSON, statuses and names still hold."""

import json
import re
import sys

import pytest

from rankbind.findings.catalogue import CONSEQUENCES
from support import local
from support.local import program, rankbind, records, succeeded
from support.needs import PROJECT
from support.released import FOLDER, RELEASES, assert_name_holds, cases, needs_lightning

ANY = "*"  # a value that depends on the machine or on the run


def assert_holds(found, released, path=""):
    """Objects may have gained keys; everything else is as it was."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in found, f"{path}/{key} is gone"
            assert_holds(found[key], value, f"{path}/{key}")
    elif isinstance(released, list):
        assert len(found) == len(released), path
        for position, value in enumerate(released):
            assert_holds(found[position], value, f"{path}/{position}")
    elif released != ANY:
        assert found == released, path


@cases("commands")
def test_commands_keep_their_flags(name, case):
    listed = re.findall(r"^  (--[\w-]+)", succeeded(rankbind(name, "--help")).stdout, re.MULTILINE)
    assert set(case) <= set(listed)


@cases("settings")
def test_flags_and_variables_keep_their_meaning(name, case):
    shown = succeeded(rankbind("env", "--json", *case["flags"], env=case["env"])).stdout
    assert_holds(json.loads(shown)["options"], case["options"])


@cases("exports")
def test_exports(name, case, tmp_path):
    command = program("probe", tmp_path)
    if agent := case.get("agent"):
        (tmp_path / agent[0]).write_text(f'#!/bin/sh\nexec {" ".join(command)} "$@"\n')
        (tmp_path / agent[0]).chmod(0o755)
        command = [tmp_path / agent[0], *agent[1:]]
    port = str(local.free_port())
    processes = [
        local.start(
            local.RANKBIND,
            "run",
            *case["flags"],
            *command,
            env={key: value.replace("PORT", port) for key, value in env.items()},
        )
        for env in case["processes"]
    ]
    for process in processes:
        succeeded(local.finish(process))
    ranks = [rank["env"] for rank in records(tmp_path)]
    assert_holds(ranks, case["ranks"])
    assert all(set(case["absent"]).isdisjoint(rank) for rank in ranks)


@cases("json")
def test_json(name, case):
    result = rankbind(*case["arguments"], env=case.get("env"), cwd=PROJECT)
    assert_holds(json.loads(result.stdout), case["output"])


@cases("inspected")
def test_inspects_json(name, case, tmp_path):
    probe = local.start(*program("probe", tmp_path, "wait"), env=case["env"])
    with local.running(probe):
        local.wait_for_records(tmp_path, 1)
        result = rankbind("inspect", "--json", "--interval", 0.05, probe.pid)
    assert_holds(json.loads(result.stdout), case["output"])


@cases("reports")
def test_report_files(name, case, tmp_path):
    path = tmp_path / "report.json"
    rankbind("run", "--report", path, *case["flags"], sys.executable, "-c", case["code"])
    released = json.loads((FOLDER / case["file"]).read_text())
    for finding in released["findings"]:  # its wording may improve, and its host is this one
        finding.update(message=ANY, fix=ANY, hosts=ANY)
    assert_holds(json.loads(path.read_text()), released)


@cases("statuses")
def test_exit_statuses(name, case):
    assert rankbind(*case["arguments"], env=case.get("env")).returncode == case["status"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release["version"])
def test_finding_codes(release):
    assert set(release["codes"]) <= set(CONSEQUENCES)


@cases("python", where=lambda name: not needs_lightning(name))
def test_python_names(name, case):
    assert_name_holds(name, case)


def test_errors_have_their_parts():
    code = """
import rankbind
try:
    rankbind.detect({"RANK": "1"})
except rankbind.RankbindError as error:
    print(error.message in str(error), error.fix in str(error))"""
    assert local.run(sys.executable, "-c", code).stdout == "True True\n"

"""`check` on one host: the runtime's word on the devices, and an all-reduce that cannot run."""

import json
import sys

import pytest

from support import live, local, machines, runtimes
from support.local import RANKBIND, rankbind

FIRST, SECOND = "0000:1b:00.0", "0000:9a:00.0"


def codes(result):
    return [finding["code"] for finding in json.loads(result.stdout)["findings"]]


@pytest.fixture
def with_gpus(tree, tmp_path):
    """Runs `check` beside two GPUs, which the runtime numbers in the given order."""
    gpus = [machines.Gpu("nvidia", 0, address) for address in (FIRST, SECOND)]
    prefix = live.with_devices(tree(machines.regular(1, 1, 2, gpus=gpus)))
    library = runtimes.build(tmp_path)

    def check(order, *flags, command="check", **variables):
        env = {**library, "FAKE_DEVICES": ",".join(order), **variables}
        return local.run(*prefix, RANKBIND, command, *flags, env=env)

    return check


@pytest.mark.parametrize(
    "flags", [[], ["--per-node", "gpu"], ["--per-node", "gpu", "--isolate-device"]]
)
def test_the_runtime_confirms_or_contradicts_the_plan(with_gpus, flags):
    right = with_gpus([FIRST, SECOND], "--json", *flags)
    assert json.loads(right.stdout)["devices"] == ["confirmed by CUDA"]
    assert "wrong-device" not in codes(right)
    wrong = with_gpus([SECOND, FIRST], "--json", *flags)
    assert wrong.returncode == 1
    (fix,) = {f["fix"] for f in json.loads(wrong.stdout)["findings"] if f["code"] == "wrong-device"}
    name, value = fix.split("`")[1].split("=")
    assert (
        "Devices: confirmed by CUDA." in with_gpus([SECOND, FIRST], *flags, **{name: value}).stdout
    )


def test_unconfirmed_devices_are_not_said_to_sit_well(with_gpus):
    text = local.succeeded(with_gpus([FIRST, SECOND], FAKE_INIT=100)).stdout
    assert "Devices: not confirmed by CUDA: cuInit returned error 100." in text
    assert "and is well placed" not in text


def test_run_initialises_no_runtime(with_gpus):
    result = with_gpus([FIRST], "--per-node", "gpu", "true", command="run", FAKE_INIT="crash")
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize("how", ["--python", "RANKBIND_PYTHON", "PYTHON_EXEC", "absent"])
def test_a_skipped_all_reduce_is_not_a_pass(tmp_path, how):
    bare = tmp_path / "python"
    if how != "absent":
        bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n')
        bare.chmod(0o755)
    flags, env = ([], {how: bare}) if how.isupper() else (["--python", bare], {})
    result = rankbind("check", "--collective", "--json", *flags, env=env)
    assert (result.returncode, codes(result)) == (1, ["not-checked"])
    assert json.loads(result.stdout)["collective"].startswith("skipped, as ")
    assert "well placed" not in rankbind("check", "--collective", *flags, env=env).stdout

"""Settings that are meant for debugging, by made-up facts."""

import pytest

from rankbind.watch.evidence import Frame
from rankbind.watch.hook.facts import ANOMALY_DETECTION, Setting, TorchState
from rankbind.watch.hook.facts_pace import Pace, Window
from rankbind.watch.judge import Job
from rankbind.watch.judge.settings import any_debug_setting, debug_setting
from support.evidence import training


def found(*settings, loader=0.0, rule=any_debug_setting):
    pace = Pace((Window(100.0, 1000, loader=loader),), {})
    ranks = [training(n, pace=pace, torch_state=TorchState(settings)) for n in range(2)]
    return rule(Job(ranks))


def variables(**values):
    return [Setting(name, value, 1.0) for name, value in values.items()]


def test_the_line_that_turned_it_on_and_every_other_setting():
    anomaly = Setting(ANOMALY_DETECTION, "", 1.0, Frame("/job/train.py", 7, "<module>"))
    slow = found(*variables(CUDA_LAUNCH_BLOCKING="1"), anomaly)
    assert (slow.code, slow.ranks, slow.line) == ("debug-setting", (), 7)
    assert "set_detect_anomaly" in slow.fix and "unset CUDA_LAUNCH_BLOCKING" in slow.fix


@pytest.mark.parametrize(
    ("settings", "is_slow"),
    [
        (variables(TORCH_DISTRIBUTED_DEBUG="DETAIL"), True),
        (variables(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,COLL"), True),
        (variables(TORCH_DISTRIBUTED_DEBUG="INFO"), False),
        (variables(CUDA_LAUNCH_BLOCKING="0"), False),
        (variables(NCCL_DEBUG="INFO"), False),
        (variables(NCCL_DEBUG="WARN", NCCL_DEBUG_SUBSYS="ALL"), False),
        ([Setting(ANOMALY_DETECTION, "", 0.05)], False),  # for a few steps only
    ],
)
def test_only_values_that_slow_every_step(settings, is_slow):
    assert bool(found(*settings)) == is_slow


def test_only_a_costly_setting_goes_before_other_causes():
    blocking = variables(CUDA_LAUNCH_BLOCKING="1")
    assert found(*blocking, rule=debug_setting)
    assert found(*blocking, loader=60.0, rule=debug_setting) is None
    assert found(*variables(TORCH_NCCL_NAN_CHECK="1"), rule=debug_setting) is None

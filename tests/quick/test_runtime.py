"""Asking a vendor's runtime for its devices, against a small C library."""

import sys

import pytest

from rankbind.diagnose.check import runtime
from rankbind.machine import vendors
from support import runtimes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's loader")
FIRST, SECOND = "0000:1b:00.0", "0000:9a:00.0"
_NVIDIA = vendors.find("nvidia")
WITHOUT_LIBRARY = _NVIDIA._replace(runtime=_NVIDIA.runtime._replace(libraries=("libabsent.so.1",)))


@pytest.fixture(scope="module")
def confirm(tmp_path_factory):
    library = runtimes.build(tmp_path_factory.mktemp("runtime"))

    def ask(real, planned=(FIRST, SECOND), vendor="nvidia", timeout=120, **variables):
        environ = {**library, "FAKE_DEVICES": ",".join(real), **variables}
        expected = runtime.Expected(dict(enumerate(planned)), environ)
        row = vendors.find(vendor) if isinstance(vendor, str) else vendor
        return runtime.confirm(row, [expected], timeout)[0]

    return ask


@pytest.mark.parametrize(("vendor", "name"), [("nvidia", "CUDA"), ("amd", "HIP")])
def test_the_same_addresses_confirm_the_plan(confirm, vendor, name):
    spelled_otherwise = ["00000000:1B:00.0", "0000:9a:00.1"]
    assert confirm(spelled_otherwise, vendor=vendor) == (f"confirmed by {name}", None)


def test_another_order_is_a_finding_whose_fix_cures_it(confirm):
    finding = confirm([SECOND, FIRST]).finding
    assert finding.code == "wrong-device"
    assert f"device 0 was planned as {FIRST}, but to CUDA it is {SECOND}" in finding.message
    name, value = finding.fix.split("`")[1].split("=")
    assert confirm([SECOND, FIRST], **{name: value}).text == "confirmed by CUDA"


def test_a_fix_that_is_in_place_is_not_offered_again(confirm):
    other = ["0000:0a:00.0", FIRST, SECOND]
    assert "UUID" in confirm(other, CUDA_DEVICE_ORDER="PCI_BUS_ID").finding.fix


def test_the_child_has_the_ranks_mask(confirm):
    assert confirm([FIRST, SECOND], [SECOND], CUDA_VISIBLE_DEVICES="1").text == "confirmed by CUDA"


def test_a_device_that_the_runtime_lacks(confirm):
    assert "has a device 1, but CUDA sees 1 device" in confirm([FIRST]).finding.evidence


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"FAKE_INIT": "803"}, "cuInit returned error 803"),
        ({"FAKE_INIT": "crash"}, "ended with signal 9"),
        ({"FAKE_INIT": "hang", "timeout": 0.5}, "no answer within 0.5 s"),
        ({"FAKE_DEVICES": "N/A"}, "no PCI addresses"),
        ({"planned": ["", ""]}, f"does not know CUDA's order, {FIRST}, {SECOND}"),
        ({"vendor": WITHOUT_LIBRARY}, "libabsent.so.1"),
        ({"vendor": "gaudi"}, "cannot ask these devices' runtime"),
    ],
)
def test_what_is_not_confirmed_says_why(confirm, settings, why):
    text, finding = confirm([FIRST, SECOND], **settings)
    assert finding is None
    assert text.startswith("not confirmed")
    assert why in text

"""Our records behave as named tuples do."""

import copy
import pickle

import pytest

from rankbind.base.hints import Record


class Finding(Record):
    code: str
    evidence: str
    fix: str
    hosts: tuple = ()


def test_fields_defaults_and_copies():
    finding = Finding("code", fix="fix", evidence="evidence")
    assert finding == ("code", "evidence", "fix", ()) == Finding._make(finding)
    assert finding._replace(fix="other")._asdict()["fix"] == "other"
    assert repr(finding) == "Finding(code='code', evidence='evidence', fix='fix', hosts=())"
    for clone in (pickle.loads(pickle.dumps(finding)), copy.deepcopy(finding)):
        assert (type(clone), clone) == (Finding, finding)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: Finding("a", "b"),
        lambda: Finding("a", "b", "c", (), "extra"),
        lambda: Finding("a", "b", "c", code="twice"),
        lambda: Finding("a", "b", "c", unknown=1),
        lambda: Finding("a", "b", "c")._replace(unknown=1),
        lambda: setattr(Finding("a", "b", "c"), "code", "changed"),
        lambda: setattr(Finding("a", "b", "c"), "unknown", 1),
    ],
)
def test_misuse_is_refused(misuse):
    with pytest.raises((TypeError, AttributeError)):
        misuse()

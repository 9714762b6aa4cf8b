"""What users' programs may rely on. A file in tests/data/released/ is never edited: later
releases may add to what it holds, and take nothing away."""

import inspect
import json
import pkgutil

import pytest

from support.needs import PROJECT

FOLDER = PROJECT / "tests/data/released"
RELEASES = [json.loads(path.read_text()) for path in sorted(FOLDER.glob("*[0-9].json"))]


def cases(section, where=lambda name: True):
    return pytest.mark.parametrize(
        ("name", "case"),
        [
            pytest.param(name, case, id=f"{release['version']} {name}")
            for release in RELEASES
            for name, case in release.get(section, {}).items()
            if where(name)
        ],
    )


def needs_lightning(name):
    return name.startswith("rankbind.lightning")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def assert_name_holds(name, case):
    found = pkgutil.resolve_name(name)
    if "signature" in case:
        assert signature(found) == case["signature"]
    fields = tuple(case.get("fields", ()))
    assert getattr(found, "_fields", ())[: len(fields)] == fields
    assert all(hasattr(found, attribute) for attribute in case.get("attributes", ()))

"""The released names that cannot be imported without Lightning."""

import pytest

from support.needs import need_modules
from support.released import assert_name_holds, cases, needs_lightning

pytestmark = pytest.mark.xdist_group("released adapters")  # so Lightning is imported once


@cases("python", where=needs_lightning)
def test_lightnings_names(name, case):
    need_modules("lightning", "pytorch_lightning")
    assert_name_holds(name, case)

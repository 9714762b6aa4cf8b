"""not-resumed, with real checkpoints. A restart stands in for the requeue, as it is quicker."""

import pytest

from support import local
from support.needs import need_modules


@pytest.mark.parametrize("manner", ["new-name", "safetensors", "download", "slow-exit"])
def test_only_a_script_that_starts_afresh_is_warned_of(manner, tmp_path):
    need_modules("torch", "safetensors")
    command = local.program("resumes", tmp_path, manner)
    result = local.succeeded(local.rankbind("run", "--watch", "--max-restarts", 1, *command))
    assert result.stderr.count("[not-resumed]") == (manner == "new-name"), result.stderr

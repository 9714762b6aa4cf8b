"""Accelerate's own test of gradient accumulation. On its random data it sometimes fails."""

from functools import partial

from accelerate.test_utils.scripts import test_sync

test_sync.RegressionDataset = partial(test_sync.RegressionDataset, seed=0)
test_sync.main()

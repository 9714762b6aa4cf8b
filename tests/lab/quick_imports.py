"""Lets a test's Python import torch, and exit, in about half the usual time.

The rest of that time goes into Python's garbage collector, which searches the million objects of
torch's modules again and again. So whatever exists is frozen, which hides it from the collector,
each time that a part of a large library is imported. Later objects are collected as usual.
What is frozen is not freed at exit, so Triton may print that it has leaked objects.

`with_quick_imports` makes the tests' Pythons import this file when they start.
"""

import gc
import sys

_LARGE = {
    "torch", "sympy", "scipy", "torchmetrics", "transformers", "accelerate", "lightning",
    "pytorch_lightning", "deepspeed", "jax",
}  # fmt: skip


class Freezer:
    """A finder that leaves the finding to the others."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name.partition(".")[0] in _LARGE:
            gc.freeze()


sys.meta_path.insert(0, Freezer)

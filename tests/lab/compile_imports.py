"""Imports what the tests' jobs import, so that this Python writes the bytecode for it.

The labs and CI install torch and the frameworks without bytecode, because compiling all their
files takes minutes and the tests use a fraction. Without this script, the first jobs would compile
that fraction themselves, and could take so long to start that they look stuck.
"""

import importlib
import importlib.util
import sys

MODULES = (
    "torch._dynamo", "torch._inductor.compile_fx", "torch.distributed.checkpoint",
    "torch.distributed.fsdp", "torch.distributed.pipelining", "torch.distributed.run",
    "lightning", "pytorch_lightning", "transformers.trainer", "deepspeed", "jax",
)  # fmt: skip

sys.dont_write_bytecode = False
for name in MODULES:
    if importlib.util.find_spec(name.partition(".")[0]):
        importlib.import_module(name)

"""watch.py FOLDER EXAMPLE [OLD NEW]...: run an example, and note the samples that reach its model.

Each OLD is replaced by NEW in the example's text, as a user would edit it.
"""

import sys
from pathlib import Path

from record import record

folder, example, *edits = sys.argv[1:]
source = Path(example).read_text()
for old, new in zip(edits[::2], edits[1::2], strict=True):
    assert old in source, old
    source = source.replace(old, new)
seen = []


def note(x):
    seen.extend(round(float(value) * 24) for value in x.flatten())


if "import jax" in source:
    source = source.replace("    weight -=", "    note(x)\n    weight -=")
else:
    import torch

    torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: note(inputs[0]) if type(module) is torch.nn.Linear else None
    )
names = {"__name__": "__main__", "note": note}
exec(compile(source, example, "exec"), names)
if "weight" in names:
    weight = names["weight"]
else:
    weight = names["layer"].weight if "layer" in names else names["model"].layer.weight
environment = names["trainer"].strategy.cluster_environment if "trainer" in names else None
record(
    folder, seen=seen, weight=weight.item(), requeues=getattr(environment, "auto_requeue", False)
)

"""Should say: at the marked gather rank 1 gives a shorter last batch than rank 0, and than before.

From https://github.com/huggingface/accelerate/issues/235
"""

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
shard = torch.randn(80 - 3 * accelerator.process_index, 5)
for logits in shard.split(8):
    predictions = accelerator.gather(logits)  # CULPRIT
accelerator.wait_for_everyone()

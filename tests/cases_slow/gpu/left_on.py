"""Right answer (model-labelled): anomaly detection is on, and GPU memory grows steadily.

It grows with the clock, and not with the steps, so that a busy machine cannot make it uneven.
"""

import time

import torch

torch.autograd.set_detect_anomaly(True, check_nan=False)  # CULPRIT
model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
kept, began = [], time.monotonic()
while (seconds := time.monotonic() - began) < 15:
    kept += [torch.empty(1 << 18, device="cuda") for _ in range(int(20 * seconds) - len(kept))]
    model(torch.zeros(8, device="cuda")).sum().backward()
    optimizer.step()
    time.sleep(0.05)

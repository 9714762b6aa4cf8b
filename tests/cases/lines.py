"""A loop without a DataLoader, whose lines take known times: lines.py SECONDS MILLISECONDS.

The second argument is the length of each part of a step. The job ends by printing, as JSON, each
function's share of the time from the first step on, by its own stopwatch.
"""

import json
import pickle
import sys
import time
from collections import Counter

import torch

seconds, part = float(sys.argv[1]), float(sys.argv[2]) / 1000
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
history = [{"step": number} for number in range(round(part * 2e6))]
spent = Counter()


def stream():
    while True:
        yield time.sleep(part) or torch.ones(4, 8)


def tokenise():
    end = time.perf_counter() + part
    while time.perf_counter() < end:
        pass


def log():
    pickle.dumps(history)  # holds the GIL


def save():
    time.sleep(10 * part)


def timed(name, action, *arguments):
    began = time.perf_counter()
    result = action(*arguments)
    spent[name] += time.perf_counter() - began
    return result


batches, step, began = stream(), 0, None
while began is None or time.perf_counter() - began < seconds:
    batch = timed("stream", next, batches)
    timed("tokenise", tokenise)
    timed("log", log)
    if step % 10 == 9:
        timed("save", save)
    model(batch).sum().backward()
    optimizer.step()
    step += 1
    if began is None:
        began = time.perf_counter()
        spent.clear()
lasted = time.perf_counter() - began
print(json.dumps({"steps": step, "shares": {name: n / lasted for name, n in spent.items()}}))

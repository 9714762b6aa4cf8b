"""One process: which calls that wait for the GPU keep the GIL meanwhile?"""

import io
import threading
import time

import torch

x = torch.ones(4, device="cuda")
loss, mask, other = x[0], torch.ones(4, dtype=torch.bool, device="cuda"), torch.cuda.Stream()
event, ticks = torch.cuda.Event(), []


def tick():
    while True:
        ticks.append(time.monotonic()), time.sleep(0.01)


def cache():
    torch.empty(1 << 24, device="cuda"), None
    torch.cuda.empty_cache()


def store():
    x[0] = 1.0


calls = {
    "item": loss.item,
    "float": lambda: float(loss),
    "bool": lambda: bool(loss),
    "format": lambda: f"{loss:.3f}",
    "cpu": x.cpu,
    "tolist": x.tolist,
    "torch.tensor(device=)": lambda: torch.tensor([1.0], device="cuda"),
    "as_tensor": lambda: torch.as_tensor([1.0], device="cuda"),
    "new_tensor": lambda: x.new_tensor([1.0]),
    "x[list]": lambda: x[[0, 1]],
    "x[0] = 1.0": store,
    "x[tensor scalar]": lambda: x[torch.zeros((), dtype=torch.long, device="cuda")],
    "range(tensor)": lambda: range(torch.zeros((), dtype=torch.long, device="cuda")),
    "full(fill=tensor)": lambda: torch.full((2,), loss),
    "add(alpha=tensor)": lambda: x.add(x, alpha=loss),
    "synchronize": torch.cuda.synchronize,
    "stream.synchronize": torch.cuda.current_stream().synchronize,
    "accelerator.synchronize": torch.accelerator.synchronize,
    "accelerator stream.synchronize": torch.accelerator.current_stream().synchronize,
    "event.synchronize": lambda: (event.record(), event.synchronize()),
    "torch.Event.synchronize": lambda: ((e := torch.Event()).record(), e.synchronize()),
    "empty_cache": cache,
    "torch.save": lambda: torch.save(x, io.BytesIO()),
    "full: add": lambda: x + x,
    "full: event.record": event.record,
    "full: wait_stream": lambda: other.wait_stream(torch.cuda.current_stream()),
}
threading.Thread(target=tick, daemon=True).start()
for name, call in calls.items():
    torch.cuda._sleep(int(5e8))
    for _ in range(1023 * name.startswith("full:")):
        torch.cuda._sleep(1)
    began = time.monotonic()
    call()
    ended = time.monotonic()
    count = sum(began + 0.05 < t < ended - 0.05 for t in ticks)
    answer = "does not wait" if ended - began < 0.25 else "frees" if count else "KEEPS THE GIL"
    print(
        f"{name}: {answer}",
        end="; ",
        flush=True,
    )
    torch.cuda.synchronize()

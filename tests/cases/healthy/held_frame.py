"""One rank. A file that is a function's local is flushed when the function returns, unless
something holds its frame.
"""

import json
import time
from pathlib import Path


def evaluate():
    out = open("metrics.json", "w")  # noqa: SIM115
    json.dump({"loss": sum(i * i for i in range(50000))}, out)


empty, end = 0, time.time() + 6
while time.time() < end:
    evaluate()
    empty += Path("metrics.json").read_text() == ""
print(f"empty {empty} times" if empty else "WHOLE")

"""Rank 1 ends with sys.exit(0) while it handles an exception. Rank 0 saves for 3 s more."""

import atexit
import os
import sys
import time

atexit.register(time.sleep, 1.5)  # a large program's exit is slow
time.sleep(1.5)
try:
    next(iter(()))
except StopIteration:
    if os.environ["RANK"] == "1":
        sys.exit(0)
time.sleep(3)
print("WHOLE")

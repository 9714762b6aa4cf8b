"""A caught exception is left in sys.last_value for pdb. Rank 0 saves after rank 1 has ended."""

import atexit
import importlib
import os
import sys
import time

atexit.register(time.sleep, 1.5)  # a large program's exit is slow
try:
    importlib.import_module("an_optional_plugin")
except ImportError:
    sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()
time.sleep(1.5)
if os.environ["RANK"] == "0":
    time.sleep(4)
    print("WHOLE")

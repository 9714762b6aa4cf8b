"""A library has left an old exception in sys.last_value. Rank 0 saves after rank 1 has ended."""

import atexit
import code
import os
import time

atexit.register(time.sleep, 1.5)  # a large program's exit is slow
code.InteractiveInterpreter().runsource("import an_optional_plugin")
time.sleep(1.5)
if os.environ["RANK"] == "0":
    time.sleep(4)
    print("WHOLE")

"""A thread calls sys.exit(1), which ends only that thread. Rank 0 saves after rank 1 has ended."""

import atexit
import os
import sys
import threading
import time

atexit.register(time.sleep, 1.5)  # a large program's exit is slow
threading.Thread(target=sys.exit, args=(1,)).start()
time.sleep(1.5)
if os.environ["RANK"] == "0":
    time.sleep(4)
    print("WHOLE")

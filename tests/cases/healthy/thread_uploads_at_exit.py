"""The script has ended, and Python waits 6 s for a thread that is still writing."""

import os
import threading
import time


def upload():
    with open(f"upload{os.environ['RANK']}", "wb", buffering=0) as file:
        for _ in range(120):
            file.write(bytes(65536))
            time.sleep(0.05)
    print("WHOLE")


threading.Thread(target=upload).start()

"""One rank. A child that is forked from a thread ends when that thread does."""

import os
import sys
import threading
import time


def fork():
    child = os.fork()
    if not child:
        sys.exit(0)
    time.sleep(4)
    if os.waitpid(child, os.WNOHANG)[0]:
        print("WHOLE")
    else:
        os.kill(child, 9)


threading.Thread(target=fork).start()

"""One rank. It prints what sys.exit, os._exit and the interpreter's hooks are."""

import os
import pickle
import posix
import signal
import sys
import threading
import time

time.sleep(1.5)
print(sys.exit, os._exit, os._exit is posix._exit, os.fork is posix.fork)
print(pickle.loads(pickle.dumps(sys.exit)) is sys.exit)
print(sys.excepthook is sys.__excepthook__, threading.excepthook is threading.__excepthook__)
print(sys.gettrace(), sys.getprofile(), sys.getswitchinterval(), signal.set_wakeup_fd(-1))
print({number.name: signal.getsignal(number) for number in signal.Signals})
print("WHOLE")

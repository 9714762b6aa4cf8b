"""One rank. It blocks a signal to collect it. If another thread took it, the rank would die."""

import os
import signal
import time

time.sleep(1.5)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.kill(os.getpid(), signal.SIGUSR1)
time.sleep(0.5)
assert signal.sigtimedwait([signal.SIGUSR1], 5)
print("WHOLE")

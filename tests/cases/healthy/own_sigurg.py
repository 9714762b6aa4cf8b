"""One rank. It would save and stop at any signal, and keeps the GIL for long."""

import ctypes
import signal
import time

told = []
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM}:
    signal.signal(number, lambda number, _: told.append(number))
time.sleep(1)
ctypes.PyDLL(None).sleep(7)
time.sleep(1)
print(f"told to stop by {told}" if told else "WHOLE")

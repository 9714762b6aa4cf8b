"""Prints the first signal that arrives."""

import os
import signal
import sys

from record import record

awaited = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
record(sys.argv[1])
os.write(1, f"{signal.Signals(signal.sigwait(awaited)).name}\n".encode())

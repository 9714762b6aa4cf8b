"""A rank with a child. A stubborn one ignores SIGTERM; an escaping child leaves the group."""

import signal
import subprocess
import sys
import time

from record import record

folder, manner = sys.argv[1:]
if manner == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "300"], start_new_session=manner == "escaping")
record(folder, children=[child.pid])
time.sleep(300)

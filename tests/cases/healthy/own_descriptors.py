"""One rank. It prints the numbers that its files get, and the descriptors that a child inherits."""

import os
import subprocess
import time

time.sleep(1.5)
print([os.open(os.devnull, os.O_RDONLY) for _ in range(4)])
print([os.isatty(number) for number in range(3)], flush=True)
subprocess.run(["ls", "/proc/self/fd"], close_fds=False, check=True)
print("WHOLE")

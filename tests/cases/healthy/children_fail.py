"""Children of each rank raise, exit with 1 and are killed, as probes for optional features do."""

import os
import signal
import subprocess
import sys
import time

for probe in ("import a_fused_kernel", "import sys; sys.exit(1)"):
    print(subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode, flush=True)
for end in (lambda: os._exit(1), lambda: os.kill(os.getpid(), signal.SIGKILL)):
    if not (child := os.fork()):
        end()
    print(os.waitpid(child, 0)[1], flush=True)
time.sleep(3 if os.environ["RANK"] == "0" else 1.5)
print("WHOLE")

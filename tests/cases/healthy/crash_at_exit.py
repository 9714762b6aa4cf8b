"""Two ranks with a parent each, as under srun. Rank 1 aborts after its script has ended, while rank
0 writes the final model. Status 134 is right.
"""

import atexit
import os
import time

time.sleep(1)
if os.environ["RANK"] == "1":
    atexit.register(os.abort)
else:
    time.sleep(4)
    print("WHOLE")

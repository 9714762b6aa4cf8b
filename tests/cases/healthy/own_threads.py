"""One rank. It lists its threads, joins all of them, and counts those of a forked child."""

import os
import threading
import time

threading.Thread(target=time.sleep, args=(1.5,), name="saver").start()
print(sorted(thread.name for thread in threading.enumerate()), threading.active_count())
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join()
print(threading.Thread().name, flush=True)
if not (child := os.fork()):
    time.sleep(1.5)
    print("child:", len(os.listdir("/proc/self/task")), flush=True)
    os._exit(0)
os.waitpid(child, 0)
print("WHOLE")

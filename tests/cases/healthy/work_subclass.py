"""One rank. A Python subclass of Work calls the method of its base class."""

import datetime

import torch.distributed as dist


class Mine(dist.Work):
    def wait(self, *arguments):
        return super().wait(*arguments)


dist.init_process_group("gloo")
try:
    Mine().wait(datetime.timedelta(seconds=0.05))
except RecursionError:
    print("it called itself")
except RuntimeError:  # the base class's own timeout
    print("WHOLE")
dist.destroy_process_group()

"""Writes down where a test program really ran."""

import json
import os


def record(folder, **more):
    facts = {"host": os.uname().nodename, "pid": os.getpid(), "env": dict(os.environ), **more}
    facts["cpus"] = sorted(getattr(os, "sched_getaffinity", lambda _: ())(0))
    path = os.path.join(folder, os.urandom(8).hex())
    with open(path, "w") as file:
        json.dump(facts, file)
    os.rename(path, path + ".json")

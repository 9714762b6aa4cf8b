"""One process under the hook, without a parent, and the evidence that it leaves."""

import contextlib
import sys
import textwrap

from rankbind.watch.collect.collector import Collector, Process
from rankbind.watch.folder import Folder

from . import local


class Watched:
    def __init__(self, folder, command, env, **keywords):
        self.folder = folder
        self.collector = Collector("node01", 1, folder)
        self.process = local.start(
            *command, env=env | folder.variables({k: str(v) for k, v in env.items()}), **keywords
        )
        self.collector.children[0] = Process(self.process.pid)
        self.result = None

    def evidence(self, thorough=False):
        return self.collector.gather(thorough)[0]

    def wait_for(self, condition):
        return local.wait_until(lambda: condition(e := self.evidence()) and e, "the evidence")

    def finish(self):
        self.result = local.finish(self.process)
        self.collector.note_end(self.collector.children[0], self.result.returncode)
        return self.evidence()


def write_script(folder, source, name="train.py"):
    path = folder / name
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


@contextlib.contextmanager
def watched(script, python=(sys.executable,), env=None, **keywords):
    folder = Folder()
    rank = Watched(folder, [*python, script], {"RANK": 0, **(env or {})}, **keywords)
    try:
        yield rank
    finally:
        if rank.result is None:
            rank.process.kill()
            local.finish(rank.process)
        folder.close()

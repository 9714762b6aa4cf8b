"""Records of made-up jobs, built look by look as the leader builds them."""

from rankbind.findings.catalogue import Finding
from rankbind.watch import record as records
from rankbind.watch import record_file
from rankbind.watch.evidence import Evidence, Frame, Resources
from rankbind.watch.hook.facts import Setup
from rankbind.watch.hook.facts_loader import Loader
from rankbind.watch.time_split import COMPUTES, Line, Split, Start

START = 1_790_000_000
SETUP = Setup("3.12.4", "2.13.0", "13.0", "2.29.7", "580.65", "NVIDIA H100")


def line(number, seconds, doing=COMPUTES, function="main", through=""):
    """Of train.py, with its seconds in one step."""
    return Line(Frame("/job/train.py", number, function), seconds, doing, through)


def step(own=1.0, loader=0.0, waited=0.0, idle=None, lines=()):
    """One rank's seconds in one step."""
    return Split(loader, waited, 0.0, own, idle, tuple(lines))


class MadeUpJob:
    def __init__(self, job="4711", ranks=4, per_node=2, at=0, setup=None, first_node=0, **fields):
        """`setup` gives a rank's `Setup`. `fields` are the record's."""
        self.now = START + at
        self.record = records.JobRecord(job, records.clock_time(self.now), **fields)
        self.ranks = [
            Evidence(
                number,
                f"node{first_node + number // per_node:0{4 if ranks > 99 else 2}}",
                stack=(Frame("/job/train.py", 41, "main"),),
                resources=Resources(cpus=7, cpus_used=2.0, peak_memory=3 << 30),
                loader=Loader(1),
                setup=setup and setup(number),
            )
            for number in range(ranks)
        ]

    def start(self, seconds=0, **parts):
        """A new attempt, whose first step ends after `seconds`."""
        number = self.record.attempts[-1].number + 1 if self.record.attempts else 0
        attempt = records.Attempt(number, records.clock_time(self.now))
        self.record = records.with_attempt(self.record, attempt)
        first = Split(0.0, 0.0, 0.0, 0.0, steps=1, start=Start(seconds, **parts))
        self._splits = dict.fromkeys(range(len(self.ranks)), first)
        self._step_times = []
        self.now += seconds
        return self

    def train(self, steps, each=step(), but=None, looks=1):  # noqa: B008
        """`steps` between two looks. `but` has the step of some ranks, by their numbers."""
        seconds = sum(each[:4])
        for _ in range(looks):
            self.now += steps * seconds
            self._step_times += [seconds] * max(steps // 10, 1)
            usual = sorted(self._step_times)[len(self._step_times) // 2]
            made = {}  # most ranks have the same
            for rank, split in self._splits.items():
                one = (but or {}).get(rank, each)
                if (key := (id(split), id(one))) not in made:
                    made[key] = _after(split, one, steps)._replace(step_seconds=usual), split
                self._splits[rank] = made[key][0]
            self.record = records.with_splits(self.record, self.ranks, self._splits, self.now)
        return self

    def find(self, code, evidence="it went wrong", fix="see that line", ranks=(), after=0):
        self.now += after
        hosts = tuple(dict.fromkeys(self.ranks[rank].host for rank in ranks))
        attempt, at = self.record.attempts[-1].number, records.clock_time(self.now)
        found = Finding(code, evidence, fix, hosts, tuple(ranks), attempt=attempt, at=at)
        self.record = records.with_finding(self.record, found)
        return self

    def end_attempt(self, end, after=0):
        self.now += after
        self.record = records.with_splits(self.record, self.ranks, {}, self.now)
        status = 0 if end == "finished" else 1
        attempt = self.record.attempts[-1]
        attempt = attempt._replace(ended=records.clock_time(self.now), end=end, status=status)
        self.record = records.with_attempt(self.record, attempt)
        return self

    def end(self, end="finished", after=0):
        """Returns the record."""
        last = self.end_attempt(end, after).record.attempts[-1]
        return self.record._replace(
            ended=last.ended, updated=last.ended, end=end, status=last.status
        )


def _after(split, one, steps):
    parts = [so_far + steps * more for so_far, more in zip(split[:4], one[:4], strict=True)]
    lines = {line.frame: line for line in split.lines}
    for new in one.lines:
        so_far = lines[new.frame].seconds if new.frame in lines else 0.0
        lines[new.frame] = new._replace(seconds=so_far + steps * new.seconds)
    has_device = one.device_idle is not None
    idle = (split.device_idle or 0.0) + steps * one.device_idle if has_device else None
    return Split(*parts, idle, tuple(lines.values()), split.steps + steps, start=split.start)


def store(path, record):
    """`path` is a file, or a run's folder if it has no suffix."""
    path = path if path.suffix else path / records.FILE_NAME
    record_file.write(str(path), record_file.render(record))
    return path


def overnight():
    """16 GPUs on 2 nodes: checkpoints, a slow GPU that later hangs, and a restart."""

    def setup(rank):
        return SETUP._replace(gpus_held=8, gpus_used=(str(rank),))

    log = line(88, 0.05, "io", "log_step")
    usual = step(0.45, 0.01, 0.02, 0.06, [log])
    saving = step(0.67, 0.01, 0.02, 0.28, [log, line(120, 0.22, "io", "save")])
    waiting = usual._replace(other_ranks=0.26)
    slow = {11: usual._replace(other_ranks=0.0, own=0.71)}
    job = MadeUpJob(
        ranks=16, per_node=8, first_node=1, setup=setup, allocation=records.Allocation()
    )
    job.start(620, imports=95.0, rendezvous=20.0, compiling=430.0)
    for _ in range(2):
        job.train(400, usual, looks=13).train(300, saving)
    job.train(300, waiting, slow, looks=2)
    evidence = "the GPU of rank 11 on node02 is slower than the others, which wait 36% of the time"
    job.find("slow-rank", evidence, "leave node02 out of the job, and tell the site", [11])
    job.train(300, waiting, slow, looks=16)
    evidence = "rank 11 on node02 has waited for its GPU for 900 s, at train.py:64 in train_step"
    job.find("rank-stuck", evidence, "look at that GPU with nvidia-smi", [11], after=900)
    job.end_attempt("hung", after=10).start(560, imports=40.0, rendezvous=15.0, compiling=410.0)
    for _ in range(4):
        job.train(400, usual, looks=13).train(300, saving)
    return job.end(after=150)

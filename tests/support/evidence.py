"""Made-up evidence of ranks, two to a host, for the judge and the protocol."""

from rankbind.base import codec
from rankbind.watch import judge
from rankbind.watch.evidence import HOOK, Error, Evidence, Frame, Group, History, Site

TORCH = "/venv/site-packages/torch/distributed/distributed_c10d.py"
LOADING = (Frame("/job/data.py", 88, "load_batch"), Frame("/job/train.py", 40, "main"))
REDUCING = (Frame(TORCH, 3000, "all_reduce"), Frame("/job/train.py", 41, "main"))
CORRUPT = Error("ValueError", "corrupt sample", LOADING)
CUT_OFF = Error("RuntimeError", "Connection closed by peer", REDUCING, from_peer=True)
TIMED_OUT = CUT_OFF._replace(message="Timed out waiting 5000ms", is_timeout=True)


def call(line, kind="all_reduce", size=8, **more):
    return Site(kind, (Frame("/job/train.py", line, "main"),), "float32", **more), size


STEP = call(41)


def group(calls, members=(0, 4, 1), name="1/0", count=None):
    """`calls` are the last ones of `count`."""
    sites = list(dict.fromkeys(site for site, _ in calls))
    order, sizes = tuple(sites.index(site) for site, _ in calls), tuple(n for _, n in calls)
    history = codec.encode(History(tuple(sites), order, sizes))
    return Group(name, (members,), count or len(calls), history)


def host(rank):
    return f"node{rank // 2 + 1:02}"


def still(rank, calls=(STEP,) * 6, size=4, **facts):
    """It rests in its own code, and has for 9 s."""
    known = {"source": HOOK, "world": size, "stack": LOADING, "idle": 9.0, "still": 9.0}
    known |= {"logs_calls": True, "progress": len(calls)}
    known |= {"groups": (group(calls, (0, size, 1)),) if calls else ()}
    return Evidence(rank, host(rank), **known | facts)


def training(rank, **facts):
    return still(rank, **{"idle": 0.0, "still": 0.0} | facts)


def waiting(rank, calls=(STEP,) * 7, **facts):
    return still(rank, calls, **{"stack": REDUCING, "waited": 9.0} | facts)


def ended(rank, status=1, ago=1.0, **facts):
    return still(rank, state="ended", status=status, ago=ago, finished=not status, **facts)


def cut_off(rank, error=CUT_OFF, **facts):
    return ended(rank, error=error, **{"calls": (STEP,) * 7} | facts)


def verdict(ranks, size=0):
    return judge.verdict(judge.Job(ranks, size, stall=3))


def blamed(ranks, size=0):
    found = verdict(ranks, size)
    return found and (found.code, found.ranks)


def text(ranks):
    return "\n".join(verdict(ranks).lines())

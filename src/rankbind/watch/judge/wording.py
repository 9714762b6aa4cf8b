"""The parts that all findings about a running job share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...base import hostlist
from ...base.cpulist import format_list
from ...base.text import clip
from ...findings.catalogue import Finding, Location
from .. import stacks
from ..evidence import Error, Evidence, Frame
from ..hook import frames
from ..time_split import Timed
from .job import Job, without

Detail = str | Location  # a line of a finding's text, or a place that the text shows

_MAX_PLACES = 3
_MAX_CALLERS = 3
EVEN_BATCHES = (
    "the same number of batches or use DistributedDataParallel's `join`, and agree on an early "
    "stop with an all_reduce"
)


def hosts_of(ranks: Sequence[Evidence]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(rank.host for rank in ranks))


def name_ranks(ranks: Iterable[int]) -> str:
    ranks = set(ranks)
    spans = format_list(ranks).split(",")
    listed = ", ".join(spans[:6]) + (f", ... ({len(ranks)} in all)" if len(spans) > 6 else "")
    return f"rank {listed}" if len(ranks) == 1 else f"ranks {listed}"


def numbers(ranks: Sequence[Evidence]) -> str:
    return name_ranks(rank.rank for rank in ranks)


def who(ranks: Sequence[Evidence]) -> str:
    return f"{numbers(ranks)} on {clip(hostlist.fold(hosts_of(ranks)), 80)}"


def verb(ranks: Sequence[object], one: str, many: str) -> str:
    return one if len(ranks) == 1 else many


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def exception(error: Error) -> str:
    return f"{error.kind}: {error.message.rstrip('.')}" if error.message else error.kind


def gpu(rank: Evidence) -> str:
    device = rank.device
    if device is None:
        return "its GPU"
    about = ", ".join(filter(None, [clip(device.name, 40), clip(device.address, 20)]))
    return f"GPU {device.ordinal} ({about})"


def exclude(host: str) -> str:
    return f"leave {host} out of the job (sbatch --exclude), and tell the site"


def at(stack: Sequence[Frame], exact: bool = True) -> str:
    """A clause to append; empty if there is no stack."""
    frame = stacks.own_frame(stack)
    if frame is None:
        return ""
    return f", {'at' if exact else 'last seen at'} {stacks.where(frame)} in {frame.function}"


def callers(stack: Sequence[Frame]) -> list[str]:
    above = frames.own_frames(stack)[1 : 1 + _MAX_CALLERS]
    listed = ", ".join(f"{frame.function} ({stacks.where(frame)})" for frame in above)
    return [f"Called from {listed}."] if above else []


def location(ranks: Sequence[Evidence], stack: Sequence[Frame]) -> list[Location]:
    frame = stacks.own_frame(stack)
    return [Location(tuple(rank.rank for rank in ranks), frame.file, frame.line)] if frame else []


def by_place(job: Job, ranks: Sequence[Evidence]) -> list[tuple[str, list[Evidence]]]:
    """The commonest place first."""
    found: dict[str, list[Evidence]] = {}
    for rank in ranks:
        call = job.shown_call(rank)
        place = stacks.place(job.stack_of(rank), call.site.kind if call else "")
        found.setdefault(place, []).append(rank)
    return sorted(found.items(), key=lambda item: -len(item[1]))


def places(job: Job, ranks: Sequence[Evidence], one: str, many: str) -> list[Detail]:
    """The commonest places, each with a line such as `Ranks 0-2 wait in barrier (a.py:3).`"""
    found = by_place(job, ranks)
    details: list[Detail] = []
    for place, there in found[:_MAX_PLACES]:
        details.append(sentence(f"{numbers(there)} {verb(there, one, many)} in {place}"))
        details += location(there, job.stack_of(there[0]))
    if rest := [rank for _, there in found[_MAX_PLACES:] for rank in there]:
        details.append(sentence(f"{numbers(rest)} {verb(rest, one, many)} elsewhere"))
    return details


def those_in_need(job: Job, but: Sequence[Evidence] = ()) -> list[Detail]:
    """Where the innocent ranks wait, or have given up."""
    waiters, timed_out = without(job.waiters, but), without(job.timed_out, but)
    seconds = f"{max((rank.waited for rank in waiters), default=0):.0f} s"
    return [
        *places(job, waiters, f"has waited {seconds}", f"have waited {seconds}"),
        *places(job, timed_out, "only timed out waiting", "only timed out waiting"),
        *places(job, without(job.cut_off, but), "lost its connection", "lost their connection"),
    ]


def finding(
    code: str,
    evidence: str,
    fix: str,
    ranks: Sequence[Evidence] = (),
    stack: Sequence[Frame] = (),
    details: Sequence[Detail] = (),
    blames: bool = True,
) -> Finding:
    """`stack` has the line of `ranks` that is to be corrected.

    Without `blames`, the ranks are shown at that line, but are not named as culprits.
    """
    frame, culprits = stacks.own_frame(stack), ranks if blames else ()
    sites = [detail for detail in details if isinstance(detail, Location)]
    is_shown = frame and not ranks and any((site.file, site.line) == frame[:2] for site in sites)
    return Finding(
        code,
        evidence,
        fix,
        hosts=hosts_of(culprits),
        ranks=tuple(sorted(rank.rank for rank in culprits)),
        file=frame.file if frame else None,
        line=frame.line if frame else None,
        details=tuple(detail for detail in details if isinstance(detail, str)),
        sites=(*([] if is_shown else location(ranks, stack)), *sites),
    )


def about(
    code: str,
    job: Job,
    timed: Sequence[Timed],
    what: str,
    fix: str,
    stack: Sequence[Frame],
    details: Sequence[Detail] = (),
) -> Finding:
    """`what` begins with a verb in the plural. Nobody is to blame for what most ranks suffer."""
    ranks = [one.rank for one in timed]
    is_few = len(ranks) <= job.size / 2
    action, _, rest = what.partition(" ")
    subject = f"{who(ranks)} {action}{verb(ranks, 's', '')}" if is_few else f"the ranks {action}"
    return finding(code, f"{subject} {rest}", fix, ranks, stack, details, blames=is_few)

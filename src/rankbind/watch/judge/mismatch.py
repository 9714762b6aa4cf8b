"""Rules for ranks that do not make the same calls."""

from __future__ import annotations

from collections.abc import Sequence

from ...base.errors import shell_status
from ...base.text import count, signal_name
from ...findings.catalogue import Finding
from .. import stacks
from ..evidence import UNDER_RANK, Site
from . import parting, stalls, wording
from .history import Call, GroupViews, call_at
from .job import Job, has_left
from .parting import Pairing, Parting, Side, is_among, site_key
from .wording import exception, finding, numbers, sentence, verb, who

_MAX_SIDES = 4
# More advice, by the library function that the odd line calls. Hints do not affect who is blamed.
_HINTS = {
    "log": ", or pass rank_zero_only=True",
    "log_dict": ", or pass rank_zero_only=True",
    "__call__": ", or call the unwrapped module",
    "_call_impl": ", or call the unwrapped module",
}


def calls_have_parted(job: Job) -> Finding | None:
    """This rule comes before the ranks' own errors, which a mismatch may have caused."""
    if not (job.failed or job.victims or job.is_stalled):
        return None
    is_unexplained = not job.failed and not stalls.stuck_ranks(job)
    for group in sorted(job.groups, key=lambda group: not group.name.endswith("/new")):
        if len(set(group.seen.values())) == 1 and group not in job.behind:
            continue
        pairs = parting.pairings(group)
        if group.is_channel:
            found = _different_sizes(job, pairs)
        else:
            found = parting.find(pairs, is_unexplained and group in job.behind)
        if found and not _follows_an_exception(found.sides):
            return _describe(job, found)
        if not found and is_unexplained and (alone := _lone_call(job, group, pairs)):
            return alone
    return None


def _different_sizes(job: Job, pairs: Sequence[Pairing]) -> Parting | None:
    """A send that is larger than its receive. Tags may reorder them, so a rank must have failed."""
    if not pairs or not job.failed or len({side.call.size for side in pairs[-1].sides}) == 1:
        return None
    send, receive = sorted(pairs[-1].sides, key=lambda side: side.call.site.kind != "send")
    is_too_large = send.call.size > receive.call.size
    return Parting(pairs[-1].number, [send, receive], []) if is_too_large else None


def _follows_an_exception(sides: Sequence[Side]) -> bool:
    """Whether a call was made while handling an exception, which is then the real cause."""
    return any(
        side.call.site.is_handling and (error := rank.error or rank.held) and not error.from_peer
        for side in sides
        for rank in side.ranks
    ) and not all(side.call.site.is_handling for side in sides)


def _lone_call(job: Job, group: GroupViews, pairs: Sequence[Pairing]) -> Finding | None:
    """A call that only some ranks reach, while the others have rightly come to their end."""
    late = job.behind.get(group, [])
    if not late or not all(map(has_left, late)) or group.is_channel:
        return None
    number = 1 + min(map(group.calls_of, late))
    callers = [rank for rank in job.in_need if group.calls_of(rank) >= number]
    call = call_at(group.seen[callers[0].rank], number) if callers else None
    if not call or call.site.condition != UNDER_RANK or is_among(call, parting.in_step(pairs)):
        return None
    evidence = f"{who(callers)} made a call that the others never reached"
    ended = sentence(f"{numbers(late)} had ended after {count(number - 1, 'call')} in step")
    details = [*_table([Side(callers, call)]), ended]
    fix = _fix_for_extra(call)
    return finding("collective-mismatch", evidence, fix, callers, call.site.stack, details)


def waits_cross(job: Job) -> Finding | None:
    """All ranks wait, but in different groups or for each other's sends, so no wait can end."""
    if job.awaited or job.is_by_stacks or not (job.timed_out or (job.is_stalled and job.in_need)):
        return None
    calls = [(rank, job.call_of(rank)) for rank in job.in_need]
    if not all(call and (rank.logs_calls or not rank.groups) for rank, call in calls):
        return None
    sides = [Side([rank], call) for rank, call in calls if call]
    sides = parting.merge(sides, lambda call: site_key(call.site))
    if len(sides) == 1 and not job.behind:
        return None
    if any(side.call.site.kind in ("send", "recv") for side in sides):
        fix = "order the sends and receives so that each meets one with its tag, or use isend"
        return _blame_none(job, sides, "the ranks wait for each other", fix)
    before = [call for group in job.behind for call in parting.in_step(parting.pairings(group))]
    usual = parting.usual_side(sides, before) if len(sides) > 1 else None
    what = "wait in different groups" if job.behind else "wait in different calls"
    fix = "make every rank call the same collectives, in the same order across all groups"
    if usual is None:
        return _blame_none(job, sides, f"the ranks {what}", fix)
    return _blame(job, sides, usual, f"left the others, and now they {what}", fix)


def _describe(job: Job, found: Parting) -> Finding:
    sides = sorted(found.sides, key=lambda side: len(side.ranks))
    after = f"after {count(found.number - 1, 'call')} in step" if found.number > 1 else "at once"
    is_one_line = len({site_key(side.call.site) for side in sides}) == 1
    fix = "make every rank call the same collectives in the same order"
    if sides[0].call.site.kind == "new_group":
        fix = "make every rank create all groups, with the same members and in the same order"
    elif _differ_in_root(sides):
        fix = "pass the same `src` or `dst` on every rank"
    elif is_one_line or sides[0].call.site.kind == "send":
        fix = "give the tensors the same size and type on every rank, by padding them if need be"
    usual = parting.usual_side(sides, found.before)
    if usual is None:
        return _blame_none(job, sides, f"the ranks' calls part {after}", fix)
    call = next(side.call for side in sides if side is not usual)
    what, is_known = f"left the others {after}", is_among(call, found.before)
    if is_one_line or call.site.kind == "new_group" or _differ_in_root(sides):
        return _blame(job, sides, usual, what, fix)  # only the arguments differ
    if call.site.condition and not is_known:
        fix = _fix_for_extra(call)
    elif is_known and usual.call.site.condition != UNDER_RANK:
        call, what = usual.call, f"skipped a call {after}"
        fix = "make every rank run that call, or agree with an all_reduce to skip it together"
    elif is_among(usual.call, found.before):
        call, what = usual.call, f"left the loop before the others, {after}"
        fix = f"give every rank {wording.EVEN_BATCHES}"
    return _blame(job, sides, usual, what, fix, call)


def _differ_in_root(sides: Sequence[Side]) -> bool:
    """Whether the calls differ in their `src` or `dst`, and in nothing else."""
    calls = [side.call for side in sides]
    is_alike = len({parting.shape(call._replace(root=0)) for call in calls}) == 1
    return is_alike and len({call.root for call in calls}) > 1


def _fix_for_extra(call: Call) -> str:
    return f"make this call on every rank{_HINTS.get(stacks.called(call.site.stack), '')}"


def _blame(
    job: Job, sides: list[Side], usual: Side, what: str, fix: str, call: Call | None = None
) -> Finding:
    """Blames all sides but `usual`. The line to correct is that of `call`, or else the odd one."""
    odd = [side for side in sides if side is not usual]
    culprits = [rank for side in odd for rank in side.ranks]
    stack = (call or odd[0].call).site.stack
    found = finding("collective-mismatch", f"{who(culprits)} {what}", fix, culprits, stack)
    return _with_sides(job, found, [*odd, usual])


def _blame_none(job: Job, sides: list[Side], evidence: str, fix: str) -> Finding:
    found = finding("collective-mismatch", evidence, fix, stack=sides[0].call.site.stack)
    found = _with_sides(job, found, sides)
    is_one_line = len({(site.file, site.line) for site in found.sites}) == 1
    return found if is_one_line else found._replace(file=None, line=None)


def _with_sides(job: Job, found: Finding, sides: list[Side]) -> Finding:
    shown = [*sides[: _MAX_SIDES - 1], sides[-1]] if len(sides) > _MAX_SIDES else sides
    sites = [site for side in shown for site in wording.location(side.ranks, side.call.site.stack)]
    return found._replace(details=(*_table(shown), *_effects(job)), sites=tuple(sites))


def _table(sides: Sequence[Side]) -> list[str]:
    sites = [side.call.site for side in sides]
    with_root = _differ_in_root(sides)
    rows = [
        (numbers(side.ranks), _what(side.call, with_root), _where(side.call.site, sites))
        for side in sides
    ]
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    return [f"{ranks:<{first}}  {what:<{second}}  {where}".rstrip() for ranks, what, where in rows]


def _what(call: Call, with_root: bool) -> str:
    site = call.site
    if site.kind == "new_group":
        return f"new_group of ranks {site.dtype}"
    what = f"{site.kind} of {call.size:,} {site.dtype}".rstrip() if call.size else site.kind
    return f"{what} with root {call.root}" if with_root else what


def _where(site: Site, all_sites: Sequence[Site]) -> str:
    stack = site.stack
    frame, through = stacks.own_frame(stack), stacks.called(stack)
    alike = [other.via.split() for other in all_sites if other.stack == stack]
    telling = (name for name in site.via.split() if not all(name in via for via in alike))
    if frame is None:
        return ""
    text = f"{stacks.where(frame)} in {frame.function}"
    if frame != stack[-1]:  # a helper's line says little without its caller's
        text += f", from {stacks.where(stack[stack.index(frame) + 1])}"
    is_plain = site.kind in through or through.startswith("_")
    through = next(telling, "" if is_plain else through)
    return f"{text}, through {through}" if through else text


def _effects(job: Job) -> list[str]:
    if job.failed:
        first = job.failed[0]
        what = f"status {shell_status(first.status)}"
        if first.error or (first.status or 0) < 0:
            what = exception(first.error) if first.error else signal_name(-(first.status or 0))
        return [sentence(f"{what} on {numbers([first])} is only the effect")]
    if job.waiters:
        seconds = max(rank.waited for rank in job.waiters)
        return [f"{verb(job.waiters, 'It has', 'They have')} waited {seconds:.0f} s."]
    return []

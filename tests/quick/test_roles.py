"""Which of the hooked processes below a parent count as its ranks."""

import pytest

from rankbind.watch.collect import roles
from rankbind.watch.hook.facts import Beat


def process(pid, parent=None, env=(None, None), group=(None, None)):
    """`env` is RANK and WORLD_SIZE at its start, and `group` the same of its process group."""
    rank, size = env
    parent = f"{parent}-0" if parent else ""
    return Beat(
        pid, "0", 0.0, parent=parent, rank=rank, size=size, group_rank=group[0], world=group[1]
    )


RANK_1 = process(1, env=(1, 2), group=(1, 2))


@pytest.mark.parametrize(
    ("processes", "children", "size", "chosen"),
    [
        ([RANK_1], [1], 2, {1: 1}),
        # Helpers with groups of their own: of one, of the same size, and larger.
        ([RANK_1, process(2, 1, (0, 1), (0, 1))], [0, 1], 2, {1: 1}),
        ([RANK_1, process(2, 1, (1, 2), (1, 2))], [1], 2, {1: 1}),
        ([RANK_1, process(2, 1, (3, 8), (3, 8))], [1], 2, {1: 1}),
        # A wrapper's Python, and then the script's.
        ([process(1, env=(1, 2)), process(2, 1, (1, 2), (1, 2))], [1], 2, {1: 2}),
        # A script that spawns its ranks, and one that is the first of them itself.
        (
            [process(1, env=(0, 1)), *(process(2 + n, 1, (0, 1), (n, 2)) for n in (0, 1))],
            [0],
            1,
            {0: 2, 1: 3},
        ),
        ([process(1, None, (0, 1), (0, 2)), process(2, 1, (1, 2), (1, 2))], [0], 1, {0: 1, 1: 2}),
        # A tool's workers, before they have formed a group.
        (
            [process(1, env=(0, 2)), process(2, 1, (0, 4)), process(3, 1, (1, 4))],
            [0],
            2,
            {0: 2, 1: 3},
        ),
        ([process(1), process(2, 1, (2, 4)), process(3, 1, (3, 4))], [None], 0, {2: 2, 3: 3}),
    ],
)
def test_roles(processes, children, size, chosen):
    beats = {beat.name: beat for beat in processes}
    found = roles.choose(beats, beats.keys(), children, size)
    assert {rank: beat.pid for rank, beat in found.items()} == chosen

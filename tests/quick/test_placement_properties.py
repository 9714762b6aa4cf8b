"""What must hold on any machine, under any mask, for any number of ranks."""

import random
from itertools import pairwise

import pytest

from rankbind.base.options import Options
from rankbind.machine import snapshot, visible
from rankbind.machine.model import Core, Device, Machine, Numa
from rankbind.meeting.model import Layout
from rankbind.placement import planner
from rankbind.placement.model import Seat
from rankbind.startup.planning import payload_of, seats_in

POLICIES = ["exclusive", "spread", "numa", "socket", "core-complex"]


def random_machine(rng):
    nodes = sorted(rng.sample(range(12), rng.choice([1, 2, 3, 4, 8])))
    shapes = [(node, rng.choice([1, 2, 2, 4])) for node in nodes for _ in range(rng.randint(1, 9))]
    if rng.random() < 0.7:
        shapes = [(node, shapes[0][1]) for node, _ in shapes]
    numbers = list(range(sum(threads for _, threads in shapes)))
    if rng.random() < 0.3:
        rng.shuffle(numbers)
    group, cores = rng.randint(1, 6), []
    for position, (node, threads) in enumerate(shapes):
        own = tuple(sorted(numbers.pop() for _ in range(threads)))
        cores.append(Core(own, node, nodes.index(node) // 2, position // group))
    homes = [rng.choice([(), *((node,) for node in nodes * 5)]) for _ in range(rng.randint(0, 8))]
    devices = [Device("nvidia", f"0000:{n:02x}:00.0", home, n) for n, home in enumerate(homes)]
    cpus = [cpu for core in cores for cpu in core.cpus]
    allowed = rng.sample(cpus, rng.choice([len(cpus), rng.randint(1, len(cpus))]))
    numa = [
        Numa(a, True, {b: 10 if a == b else rng.choice([12, 32]) for b in nodes}) for a in nodes
    ]
    return Machine(
        tuple(sorted(cores)), tuple(numa), frozenset(allowed), frozenset(nodes), tuple(devices)
    )


def random_seats(rng, machine, same_mask):
    order = rng.sample(range(len(machine.devices)), rng.randint(0, len(machine.devices)))
    private = order and rng.random() < 0.3
    seats = []
    for rank in range(rng.randint(1, 20)):
        mask = ",".join(map(str, [order[rank % len(order)]] if private else order))
        view = visible.view(machine, {"CUDA_VISIBLE_DEVICES": mask}, None, live=False)
        cpus = sorted(machine.allowed_cpus)
        own = cpus if same_mask else rng.sample(cpus, rng.randint(1, min(2, len(cpus))))
        seats.append(Seat(frozenset(own), machine.allowed_cpus, view.devices))
    return seats


def without_selectors(row):
    """Only a rank itself needs to know how to select its devices."""
    return row._replace(devices=[seen._replace(selector="") for seen in row.devices])


@pytest.mark.parametrize("seed", range(20))
def test_every_rank_gets_cpus_of_the_jobs_own_and_all_agree(seed):
    rng = random.Random(seed)
    for _ in range(60):
        machine = random_machine(rng)
        seats = random_seats(rng, machine, same_mask=rng.random() < 0.5)
        options = Options(policy=rng.choice(POLICIES))
        rows = planner.plan(machine, seats, options).rows
        ours = frozenset().union(*(seat.mask for seat in seats))
        assert all(row.cpus and row.cpus <= ours and row.threads >= 1 for row in rows)
        heard = seats_in(Layout(0, 1, 0, 0, 1, payloads=tuple(map(payload_of, seats))))
        assert list(map(without_selectors, planner.plan(machine, heard, options).rows)) == list(
            map(without_selectors, rows)
        )
        assert planner.plan(snapshot.parse(snapshot.dump(machine)), seats, options).rows == rows


@pytest.mark.parametrize("policy", ["exclusive", "spread"])
@pytest.mark.parametrize("seed", range(20))
def test_cores_are_whole_unshared_and_local_whenever_possible(seed, policy):
    rng = random.Random(seed)
    for _ in range(60):
        machine = random_machine(rng)
        rows = planner.plan(
            machine, random_seats(rng, machine, same_mask=True), Options(policy=policy)
        ).rows
        cores = [core for core in machine.cores if machine.allowed_cpus.intersection(core.cpus)]
        if len(rows) <= len(machine.allowed_cpus):
            assert sum(len(row.cpus) for row in rows) == len(
                set().union(*(row.cpus for row in rows))
            )
        if len(rows) > len(cores):
            continue
        for core in cores:
            allowed = machine.allowed_cpus.intersection(core.cpus)
            assert all(row.cpus.isdisjoint(allowed) or row.cpus >= allowed for row in rows)
        for node in machine.numa:
            wanting = [row for row in rows if [d.numa for d in row.known_devices] == [(node.id,)]]
            local = [row for row in wanting if node.id in row.numa]
            assert len(local) == min(len(wanting), sum(core.numa == node.id for core in cores))
            assert policy == "spread" or all(
                row.numa == (node.id,) or row.borrowed for row in local
            )


def one_rank_for_each_device(rng):
    """Every device has a known home, and there is a core for each."""
    while True:
        machine = random_machine(rng)
        if 1 < len(machine.devices) <= len(machine.cores) and all(d.numa for d in machine.devices):
            return machine, visible.view(machine, {}, None, live=False).devices


def cpus_of(cores):
    return frozenset(cpu for core in cores for cpu in core.cpus)


@pytest.mark.parametrize("seed", range(8))
def test_on_part_of_a_node_each_rank_has_the_even_share_nearest_first(seed):
    rng = random.Random(seed)
    for _ in range(60):
        machine, devices = one_rank_for_each_device(rng)
        held = rng.sample(machine.cores, rng.randint(1, max(1, len(machine.cores) * 3 // 4)))
        ranks = rng.randint(1, len(held))
        own = devices[: rng.choice([0, ranks])]
        rows = planner.plan(
            machine, [Seat(cpus_of(held), cpus_of(held), own)] * ranks, Options()
        ).rows
        assert {row.cores - len(held) // ranks for row in rows} <= {0, 1}
        idle = [core for core in held if not any(core.cpus[0] in row.cpus for row in rows)]
        sockets = {core.numa: core.socket for core in machine.cores}
        for row in (row for row in rows if row.borrowed):
            (home,) = row.known_devices[0].numa
            assert "borrows" in row.reason
            assert all(core.numa != home for core in idle)
            if any(sockets[numa] != sockets[home] for numa in row.numa):
                assert all(core.socket != sockets[home] for core in idle)


@pytest.mark.parametrize("bind", ["auto", "force"])
@pytest.mark.parametrize("seed", range(8))
def test_no_rank_has_fewer_cores_than_its_own_mask(seed, bind):
    rng = random.Random(seed)
    for _ in range(60):
        machine, devices = one_rank_for_each_device(rng)
        cores = rng.sample(machine.cores, rng.randint(len(devices), len(machine.cores)))
        edges = [0, *sorted(rng.sample(range(1, len(cores)), len(devices) - 1)), len(cores)]
        given = [cores[start:end] for start, end in pairwise(edges)]
        seats = [Seat(cpus_of(own), machine.cpus, devices) for own in given]
        rows = planner.plan(machine, seats, Options(bind=bind)).rows
        assert all(row.cores >= len(own) for row, own in zip(rows, given, strict=True))


@pytest.mark.parametrize("seed", range(8))
def test_on_a_whole_node_nobody_has_under_half_the_even_share_met_or_not(seed):
    rng = random.Random(seed)
    for _ in range(60):
        machine, devices = one_rank_for_each_device(rng)
        seats = [Seat(machine.cpus, machine.cpus, (device,)) for device in devices]
        rows = planner.plan(machine, seats, Options()).rows
        assert all(2 * row.cores >= len(machine.cores) // len(devices) for row in rows)
        # Planning alone, each must arrive at a share that is no other's.
        if all(sum(c.numa == d.numa[0] for c in machine.cores) >= 8 for d in machine.devices):
            alone = [planner.plan(machine, [seat], Options()).rows[0].cpus for seat in seats]
            assert alone == [row.cpus for row in rows]


@pytest.mark.parametrize("seed", range(4))
def test_threads_never_exceed_the_grant(seed):
    rng = random.Random(seed)
    for _ in range(60):
        machine = random_machine(rng)
        seats = random_seats(rng, machine, same_mask=True)
        granted = len(seats) * rng.randint(1, 3)
        seats = [seat._replace(granted_cpus=granted) for seat in seats]
        options = Options(policy=rng.choice(POLICIES), bind=rng.choice(["auto", "force"]))
        assert sum(row.threads for row in planner.plan(machine, seats, options).rows) <= granted

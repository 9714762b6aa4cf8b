"""Which host a spare replaces, in seeded random histories, and what `launch` refuses."""

import random

from rankbind.findings.catalogue import Finding
from rankbind.watch import policy
from rankbind.watch.record import Attempt, JobRecord, RankRow
from support import local

HOSTS = ["a", "b", "c"]
SCRIPTS_OWN = ["rank-failed", "rank-left", "collective-mismatch", "all-stuck"]


def history(verdicts, hosts=HOSTS):
    """Of (code, rank, host), one for each attempt."""
    findings = (
        Finding(code, "", "", (host,), (rank,), attempt=number)
        for number, (code, rank, host) in enumerate(verdicts)
    )
    return JobRecord(
        None,
        "",
        attempts=tuple(Attempt(number, "") for number in range(len(verdicts))),
        findings=tuple(findings),
        ranks=tuple(RankRow(rank, host) for rank, host in enumerate(hosts)),
    )


def test_no_host_is_dropped_without_evidence():
    dropped = set()
    for seed in range(500):
        pick, hosts, verdicts = random.Random(seed), list(HOSTS), []
        for attempt in range(12):
            code = pick.choice([*SCRIPTS_OWN, "device-fault", *["rank-killed", "rank-stuck"] * 3])
            rank = pick.randrange(len(hosts))
            verdicts.append((code, rank, hosts[rank]))
            for host in policy.bad_hosts(history(verdicts, hosts)):
                suspect = [h for c, _, h in verdicts if c in ("rank-killed", "rank-stuck")]
                assert host == hosts[rank] and code not in SCRIPTS_OWN, seed
                assert code == "device-fault" or suspect[-2:] == [host, host], seed
                hosts[rank] = f"spare{attempt}"
                dropped.add(code)
    assert dropped == {"device-fault", "rank-killed", "rank-stuck"}


def test_a_failure_that_follows_its_rank_is_the_scripts():
    verdicts = [("rank-killed", 1, host) for host in "bbdd"]
    dropped = [list(policy.bad_hosts(history(verdicts[:count]))) for count in (1, 2, 3, 4)]
    assert dropped == [[], ["b"], [], []]


def test_an_only_host_cannot_be_compared():
    assert not policy.bad_hosts(history([("rank-killed", 0, "a")] * 2, ["a"]))


def test_all_hosts_cannot_be_spares():
    result = local.rankbind("launch", "--spare-nodes", 2, "--hosts", "a,b", "--dry-run", "true")
    local.refused(result, 2, "leaves none of the 2 hosts")


def test_the_last_hosts_stay_idle():
    flags = ["--spare-nodes", 1, "--hosts", "a,b,c", "--via", "mpich", "--dry-run"]
    assert " -hosts a,b " in local.succeeded(local.rankbind("launch", *flags, "true")).stdout

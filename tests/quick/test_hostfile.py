"""What host files may hold beside names and slots, and their limits."""

import pytest

from rankbind.base.errors import RankbindError
from rankbind.launch.hosts import naming_this_host
from rankbind.launchers import hostfile


@pytest.mark.parametrize(
    "text",
    [
        "me@a slots=2\nb slots=2 username=me",
        "me@a:2, me@b:2",
        "a max_slots=2\nb max-slots=2",
        "a slots=2 slots_max=4\nb cpu=2 max-cpu=4 port=2222",
        "a count=2 boards=1 sockets=2 cores-per-socket=8\nb:2",
        "a:2 binding=user:0,1 ifhn=a-ib\nb:2 user=me",
        "/* two\n hosts */\na slots=2 // first\nb slots=2",
        "a:2\nc:2\nb:2\n^C",
    ],
)
def test_the_launchers_other_keys(text):
    assert list(hostfile.parse(text, "hosts").items()) == [("a", 2), ("b", 2)]


def test_what_is_kept_for_launch():
    hosts = hostfile.parse_hosts(
        "me@n[1-2] slots=1 max_slots=4\nn3 user=you port=2 ifhn=x", "hosts"
    )
    assert hosts.users == {"n1": "me", "n2": "me", "n3": "you"}
    assert (hosts.ports, hosts.limits, hosts.unused) == ({"n3": 2}, {"n1": 4, "n2": 4}, {"ifhn"})


def test_a_host_that_is_left_out_takes_its_settings_with_it():
    hosts = hostfile.parse_hosts("a\nme@b port=2222 max_slots=2\n^b", "hosts")
    assert hosts == hostfile.parse_hosts("a", "hosts")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("b slots=4 max_slots=2", "more than max_slots=2"),
        ("-oProxyCommand@b", "not a user name"),
        ("b user=$(id)", "not a user name"),
        ("me@", "without a host"),
        ("b port=ssh", "not a port"),
        ("a:4096", "more slots than the limit of 4096"),
    ],
)
def test_a_bad_setting_names_its_line(line, cause):
    with pytest.raises(RankbindError, match=f"hosts, line 3: .*{cause}"):
        hostfile.parse(f"/* a\n comment */ a\n{line}\n", "hosts")


@pytest.mark.parametrize(
    ("line", "lines", "limit"),
    [
        ("n{}\n", 1_000_001, "1,000,000 hosts"),
        ("n{},", 1_000_001, "1,000,000 hosts"),
        ("r{}n[1-1000]\n", 1_001, "1,000,000 hosts"),
        ("n{} slots=4096\n", 4_000, "16,000,000 slots"),
        ("r{}n[1-100]x[1,2-100]\n", 101, "1,000,000 hosts"),
        ("n{} 4096\n", 4_000, "16,000,000 slots"),
        ("n{}:4096\n", 4_000, "16,000,000 slots"),
    ],
)
def test_a_file_past_a_limit_is_refused_before_its_first_line_is_parsed(line, lines, limit):
    text = "not a host\n" + "".join(map(line.format, range(lines)))
    with pytest.raises(RankbindError, match=f"hosts: the limit is {limit}"):
        hostfile.parse(text, "hosts")


def test_the_limit_on_slots_is_exact():
    assert sum(hostfile.parse("n[1-4000] 4000", "hosts").values()) == 16_000_000
    with pytest.raises(RankbindError, match="line 2: the limit is 16,000,000 slots"):
        hostfile.parse("n[1-4000] 4000\nm", "hosts")


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        ("localhost:2\nb:2", {"here": 2, "b": 2}),
        ("b\n127.0.0.1", {"b": None, "here": None}),
        ("localhost\nhere.example.org:2\nb", {"here.example.org": 3, "b": None}),
    ],
)
def test_localhost_becomes_this_host(text, slots):
    named = naming_this_host(hostfile.parse_hosts(text, "hosts"), "here")
    assert list(named.slots.items()) == list(slots.items())

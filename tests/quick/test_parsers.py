"""Every parser gives the right value, or our own error within its limits."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankbind import RankbindError
from rankbind.base import cpulist, hostlist
from rankbind.launchers import allocations, hostfile
from rankbind.machine import amd, intel, nvidia
from rankbind.machine.model import Device
from rankbind.meeting import pmi

PIECES = [*"[]-,:=#()xn019af ./%\n\t\r\0²é", "slots=", "0x", "(x", "GPU-", "MIG-", "9" * 30, "cmd="]
NOISE = st.one_of(st.text(), st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
CPUS = st.frozensets(st.integers(0, 2000), min_size=1)
NAMES = st.from_regex(r"[a-c]{1,2}(-?[0-9]{1,3})?(-ib)?", fullmatch=True)
DEVICES = [Device("any", f"0000:0{n}:00.0", (), n, uuid=f"GPU-{n}a") for n in range(3)]


@pytest.mark.parametrize(
    ("parse", "kind"),
    [
        (hostlist.expand, list),
        (cpulist.parse_list, frozenset),
        (cpulist.parse_mask, frozenset),
        (cpulist.parse_typed, frozenset),
        (lambda text: allocations.slurm_counts({"V": text}, "V"), list),
        (lambda text: hostfile.parse(text, "file"), dict),
        (lambda text: pmi.parse_reply(text.encode(errors="replace"), "x"), dict),
        (lambda text: nvidia.view(DEVICES, {nvidia.MASK: text}, False), tuple),
        (
            lambda text: amd.view(
                DEVICES, {amd.ROCR_MASK: text, "HIP_VISIBLE_DEVICES": text}, False
            ),
            tuple,
        ),
        (
            lambda text: intel.view(
                DEVICES, {intel.MASK: text, "ONEAPI_DEVICE_SELECTOR": text}, False
            ),
            tuple,
        ),
    ],
)
@settings(max_examples=300)
@given(text=NOISE)
def test_noise_gives_a_value_or_our_error(parse, kind, text):
    with contextlib.suppress(RankbindError):
        assert isinstance(parse(text), kind)


@given(CPUS)
def test_cpu_sets_survive_every_spelling(cpus):
    listed, mask = cpulist.format_list(cpus), cpulist.format_mask(cpus)
    digits = mask[2:].zfill(-(-len(mask[2:]) // 8) * 8)
    in_words = ",".join(f"0x{digits[i : i + 8]}" for i in range(0, len(digits), 8))
    spaced = " " + listed.replace(",", " , ").replace("-", " - ") + "\r\n"
    for text in (
        listed,
        mask,
        mask.upper(),
        in_words,
        spaced,
        listed.replace(",", " "),
        f"[{listed}]",
    ):
        assert cpulist.parse_typed(text) == cpus


@pytest.mark.parametrize(
    ("text", "cpus"),
    [
        ("ff", range(8)),
        ("0x3,0xc", range(4)),
        ("00000001,00000000", [32]),
        ("0x1,,0x1", [0, 64]),
        ("10", [10]),
    ],
)
def test_masks_as_tools_print_them(text, cpus):
    assert cpulist.parse_typed(text) == set(cpus)


@given(st.sets(NAMES, min_size=1))
def test_folded_hosts_expand_to_themselves(hosts):
    assert sorted(hostlist.expand(hostlist.fold(hosts))) == sorted(hosts)


@given(st.lists(st.tuples(st.integers(1, 64), st.integers(1, 9)), min_size=1))
def test_task_counts(runs):
    text = ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
    assert allocations.slurm_counts({"V": text}, "V") == [
        c for c, times in runs for _ in range(times)
    ]


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("n[08-11]", "n08 n09 n10 n11"),
        ("n[8-10]", "n8 n9 n10"),
        ("r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02"),
        ("b2,a[3,1],b2", "b2 a3 a1 b2"),
        ("n[1-2]-ib", "n1-ib n2-ib"),
    ],
)
def test_host_lists_keep_their_order(text, hosts):
    assert hostlist.expand(text) == hosts.split()


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (hostlist.expand, "n[1-999999999]"),
        (hostlist.expand, "a[1-9999]b[1-9999]c[1-9999]"),
        (cpulist.parse_typed, "0-999999999999"),
        (cpulist.parse_typed, "0x" + "f" * 100_000),
        (lambda text: allocations.slurm_counts({"V": text}, "V"), "1(x999999999999)"),
        (lambda text: hostfile.parse(text, "file"), "n[1-999999999] slots=2"),
    ],
    ids=range(6),
)
def test_limits_are_stated(parse, text):
    with pytest.raises(RankbindError, match=r"limit|at most"):
        parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "node01 slots=2\nnode02 slots=2\n",
        "node01:2\nnode02:2",
        "node01\nnode02\nnode01\nnode02\n",
        "node[01-02]:2",
        "node[01,02] slots=2 max_slots=8",
        "# hosts\n\n  node01\tslots = 2  # first\n\nnode02 SLOTS=2\n\n",
        "\ufeffnode01:2\r\nnode02:2\r\n",
        "node01:2\rnode02:2\r",
        "node01\nNODE01\nnode02 2\n",
        "node01:2, node02:2",
        "node01 2 all.q@node01 UNDEFINED\nnode02 1 a.q@node02 UNDEFINED\nnode02 1 b.q@node02 "
        "<NULL>",
    ],
)
def test_host_files_as_people_write_them(text, tmp_path):
    (tmp_path / "hosts").write_bytes(text.encode())
    assert list(hostfile.read(str(tmp_path / "hosts")).items()) == [("node01", 2), ("node02", 2)]


@pytest.mark.parametrize(("encoding", "byte"), [("utf-16", "0xff"), ("cp1252", "0xfc")])
def test_a_file_in_another_encoding_is_named(encoding, byte, tmp_path):
    (tmp_path / "hosts").write_bytes("node01  # Zürich\n".encode(encoding))
    with pytest.raises(RankbindError, match=f"hosts is not UTF-8 text: it holds the byte {byte}"):
        hostfile.read(str(tmp_path / "hosts"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("node02 slots=two", "'two' is not a slot count"),
        ("node02:0", "'0' is not a slot count"),
        ("node02 slot_s=2", "not a setting"),
        ("node02:2 slots=3", "follows no host"),
        ("Host list for the cluster", "neither a count nor a setting"),
        ("-oProxyCommand", "not a host name"),
        ("node02;reboot", "not a host name"),
        ("$(reboot)", "not a host name"),
        ("node[01-", "brackets"),
        ("node02:2:eth0", "neither host:slots nor an address"),
    ],
)
def test_a_bad_host_file_names_file_line_and_cause(line, cause):
    with pytest.raises(RankbindError, match=f"hosts.txt, line 2: .*{cause}"):
        hostfile.parse(f"node01\n{line}\n", "hosts.txt")


@pytest.mark.parametrize(
    ("variables", "slots"),
    [
        (
            {"SLURM_JOB_NODELIST": "n[2,1]", "SLURM_NTASKS": "3", "SLURM_TASKS_PER_NODE": "2,1"},
            [2, 1],
        ),
        ({"SLURM_JOB_NODELIST": "n[2,1]", "SLURM_TASKS_PER_NODE": "64(x2)"}, [None, None]),
        ({"PBS_NODEFILE": "n2\nn2\nn1\nn1\n"}, [2, 2]),
        ({"PE_HOSTFILE": "n2 4 q@n2 UNDEFINED\nn1 4 q@n1 UNDEFINED\n"}, [4, 4]),
        ({"LSB_MCPU_HOSTS": "n2 1 n1 42"}, [1, 42]),
        ({"LSB_MCPU_HOSTS": "batch1 1 n2 42 n1 42", "CSM_ALLOCATION_ID": "7"}, [42, 42]),
        ({"LSB_HOSTS": "n2 n2 n1 n1"}, [2, 2]),
    ],
)
def test_allocations_list_their_hosts_in_order(variables, slots, tmp_path):
    environ = dict(variables)
    for name in environ:
        if name.endswith("FILE"):
            (tmp_path / name).write_text(environ[name])
            environ[name] = str(tmp_path / name)
    assert list(allocations.find(environ).slots().items()) == list(
        zip(["n2", "n1"], slots, strict=True)
    )

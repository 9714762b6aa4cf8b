"""One codec carries every record whole, and turns anything else into our own error."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankbind import RankbindError, __version__
from rankbind.base import codec
from rankbind.machine.model import Device, Seen
from rankbind.meeting import wire
from rankbind.meeting.model import Layout, Member
from rankbind.placement.model import Seat
from rankbind.process.rank import Placed, Rank

TILE = Device("intel", "0000:18:00.0", (0, 2), order=3, part=1, number=128, integrated=True)
RECORDS = [
    Seat(frozenset({0, 1, 9}), frozenset(range(12)), (Seen(0, TILE, "1"), Seen(1, None, "x"))),
    Placed(Rank("rank", "slurm", 1, 2, None, None, 0, 1, "::1", 80, (3, 1), (), (2, 0), ("ib0",))),
    Layout(0, 2, 0, 0, 1, even=False, payloads=("a\nb", '"')),
    wire.Hello(Member(None, 2, "é\0", "node", via="a"), 1.5),
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("0-,a", max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


def hello_with(body):
    proof = wire.digest("token", "guest", "nonce")
    return f"proof={proof} version={__version__} {body}".encode(errors="replace")


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: type(record).__name__)
def test_a_record_comes_back_whole_from_one_line_of_json(record):
    text = codec.encode(record)
    assert "\n" not in text
    assert json.loads(text)
    assert repr(codec.decode(type(record), text)) == repr(record)


def test_a_field_of_a_later_release_is_skipped():
    assert codec.decode(Seen, '{"number":1,"device":null,"selector":"","new":[1]}') == (1, None, "")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"number":1}',
        '{"number":"1","device":null,"selector":""}',
        '{"number":true,"device":null,"selector":""}',
        '{"number":1,"device":{},"selector":""}',
        '{"number":1,"device":null,"selector":""} x',
        '{"number":1,"device":null,"selector":"',
        "[" * 100_000,
        b"\xff",
    ],
    ids=range(10),
)
def test_anything_else_is_refused(text):
    with pytest.raises(RankbindError, match="is not a Seen"):
        codec.decode(Seen, text)


@given(st.text(), st.text())
def test_roll_call_messages_carry_any_text(host, payload):
    member = Member(1, 2, host[:100], "node", payload, via="a")
    line = wire.hello("token", "nonce", member, 1.5)
    assert line.count(b"\n") == 1
    assert wire.read_hello(line[:-1], "token", "nonce") == (member, 1.5)
    layout = Layout(0, 2, 0, 0, 1, master_addr=host, payloads=(payload, host, payload))
    heard = list(map(wire.read_answer, wire.answers(layout, [0, 4, 5])))
    assert (heard[0], heard[2]) == (layout, layout._replace(first_rank=5, local_rank=2))


@settings(max_examples=300)
@given(st.sampled_from(Member._fields), JSON)
def test_a_member_with_a_valid_proof_and_any_field_is_possible_or_refused(field, value):
    member = {"number": 1, "size": 2, "host": "a", "node": "a", "via": "a"}
    assert wire.read_hello(
        hello_with(json.dumps({"member": member, "seconds_left": 1})), "token", "nonce"
    )
    body = json.dumps({"member": member | {field: value}, "seconds_left": 1})
    with contextlib.suppress(RankbindError):
        heard = wire.read_hello(hello_with(body), "token", "nonce").member
        assert 0 <= (heard.number or 0) < heard.size
        assert (type(heard.host), type(heard.ranks)) == (str, int)


@settings(max_examples=300)
@given(st.text() | JSON.map(json.dumps))
def test_noise_behind_a_valid_proof_or_as_an_answer_is_our_error(text):
    with pytest.raises(RankbindError):
        wire.read_hello(hello_with(text), "token", "nonce")
    with pytest.raises(RankbindError):
        wire.read_answer(text.encode(errors="replace"))

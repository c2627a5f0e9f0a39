import contextlib
import random
import tracemalloc

import msgpack
import numpy as np
import pytest

from run_party import CATALOG
from runtime.errors import ProtocolError
from runtime.net.handshake import Hello
from runtime.net.link import Abort
from runtime.part import protocols_of
from runtime.protocol import messages
from runtime.protocol.messages import Count, Message, Octets, Token, Words

KINDS = [
    Hello,
    Abort,
    *{step.message for job in CATALOG.jobs.values() for p in protocols_of(job) for step in p.steps},
]


class Sample(Message):
    count: Count
    token: Token
    words: Words
    octets: Octets


def sample(draw):
    shape = draw.integers(0, 5, draw.integers(1, 4))
    words = draw.integers(0, 2**64, shape, np.uint64).T
    return Sample(
        count=int(draw.integers(2**31)), token=draw.bytes(16).hex(), words=words, octets=words.astype("u1")
    )


def decode(data, kind=Sample):
    return messages.validate(kind, messages.open_envelope(data).fields)


def test_messages_come_back_as_they_were_sent():
    draw = np.random.default_rng(3)
    for _ in range(300):
        sent = sample(draw)
        received = decode(messages.pack(["Sample", 1, sent]))
        assert (received.count, received.token) == (sent.count, sent.token)
        assert np.array_equal(received.words, sent.words)
        assert np.array_equal(received.octets, sent.octets)


def test_damaged_bytes_give_a_message_or_a_protocol_error():
    draw, choose, refused = np.random.default_rng(4), random.Random(4), 0
    for _ in range(20_000):
        data = bytearray(messages.pack(["Sample", 1, sample(draw)]))
        for _ in range(choose.randint(1, 4)):
            at = choose.randrange(len(data))
            data[at : at + choose.randint(0, 2)] = choose.randbytes(choose.randint(0, 3))
        try:
            assert decode(bytes(data)).words.dtype == np.uint64
        except ProtocolError:
            refused += 1
    assert 10_000 < refused < 20_000


def test_no_field_of_any_message_can_crash_its_decoder_or_be_quoted():
    choose = random.Random(5)
    values = [
        None,
        True,
        -1,
        0,
        1,
        2**63,
        1.5,
        float("nan"),
        "SECRET",
        b"SECRET",
        "0" * 32,
        bytes(32),
        [],
        {},
    ]
    values += [[[2**30, 2**30], b""], [[0, 2**30, 2**30, 2**30], b""], [[-1, -8], bytes(8)], [[1], bytes(8)]]
    for kind in KINDS:
        for _ in range(200):
            fields = {name: choose.choice(values) for name in kind.model_fields}
            try:
                decode(msgpack.packb(["x", 1, fields | choose.choice([{}, {}, {"SECRET": 1}])]), kind)
            except ProtocolError as error:
                assert "SECRET" not in str(error)


@pytest.mark.parametrize(
    "data",
    [
        b"\xdd\xff\xff\xff\xff",
        b"\xc6\xff\xff\xff\xff",
        b"\xdf\x7f\xff\xff\xff",
        b"\x91" * 100_000,
        b"\xdc\x7f\xff" * 1000 + bytes(100_000),
        b"\xdc\x00\xff" + (b"\xdc\x7f\xff" + b"\x90" * 0x7FFF) * 0xFF,
        b"\xd6\xff\x00\x00\x00\x00",
    ],
    ids=["long array", "long bytes", "long map", "deep", "deep and long", "many lists", "extension"],
)
def test_announced_sizes_and_nesting_cost_little_memory(data):
    tracemalloc.start()
    with contextlib.ExitStack() as exits:
        exits.callback(tracemalloc.stop)
        with pytest.raises(ProtocolError):
            messages.unpack(data)
        assert tracemalloc.get_traced_memory()[1] < 40 << 20

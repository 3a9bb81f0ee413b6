from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import ArrayNode, Packer, RecordNode, Unpacker, WireError
from capgym.sandbox.output import OutputBuffer

ARRAYS = arrays.arrays(
    st.sampled_from(["?", "u1", ">i4", "i8", "f4", "f8"]), arrays.array_shapes(min_side=0, max_side=4)
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats() | st.text() | ARRAYS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


def frame_of(value):
    packer = Packer()
    return messages.encode(messages.Call("f", [packer.pack(value)], {}), packer)


def value_of(frame):
    message, unpacker = messages.decode_from_sandbox(frame)
    return [unpacker.unpack(value) for value in getattr(message, "args", [])]


@given(VALUES)
def test_a_value_crosses_unchanged(value):
    frame = frame_of(value)
    assert messages.frame_size(frame, limited=True) == len(frame)
    (received,) = value_of(frame)
    np.testing.assert_equal(received, value)
    assert type(received) is type(value)


@settings(max_examples=400)
@given(
    VALUES, st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=3), st.integers(0, 8)
)
def test_a_damaged_frame_raises_only_wire_error(value, damage, cut):
    frame = bytearray(frame_of(value))
    for place, byte in damage:
        frame[place % len(frame)] = byte
    with suppress(WireError):
        assert isinstance(value_of(bytes(frame[: len(frame) - cut])), list)


def test_two_arrays_cannot_share_their_bytes():
    unpacker = Unpacker(memoryview(bytes(8)))
    assert unpacker.unpack(ArrayNode("u1", (8,), 0)).shape == (8,)
    with pytest.raises(WireError, match="does not match"):
        unpacker.unpack(ArrayNode("u1", (8,), 0))


def test_a_record_cannot_bring_a_private_field():
    with pytest.raises(WireError, match="underscore"):
        Unpacker(memoryview(b"")).unpack(RecordNode("Grasp", "", {"_fields": 1}, True))


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(WireError, match="nested"):
        frame_of(loop)


@given(st.lists(st.binary(max_size=400), max_size=10), st.integers(256, 600))
def test_output_is_bounded_and_free_of_control_codes(chunks, limit):
    output = OutputBuffer(limit)
    for chunk in chunks:
        output.write(chunk)
    text = output.text()
    assert len(text.encode()) <= limit and "\x1b" not in text and "\r" not in text
    assert ("bytes left out" in text) == (sum(map(len, chunks)) > limit)

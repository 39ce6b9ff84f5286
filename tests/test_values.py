import base64
import json
from datetime import date

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ctxwire import InvalidInput
from ctxwire.model.values import dicts_to_json, to_json
from ctxwire.propagation.token import decode_base64url, encode_base64url

leaves = st.text() | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(leaves, lambda inner: st.dictionaries(st.text(), inner, max_size=3), max_leaves=6)


def by_the_standard_library(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


@given(values)
@example({"small": 1e-5, "large": 1e16})
@example({"least": 1e-3, "most": 1e15 - 0.5, "zero": -0.0})
def test_a_value_is_written_byte_for_byte_as_the_standard_library_writes_it(value):
    # An artifact's id is a digest of these bytes.
    assert to_json(value) == by_the_standard_library(value)


@given(st.lists(st.dictionaries(st.text(), st.text(), max_size=3) | st.dictionaries(st.text(), values, max_size=3)))
def test_so_is_a_list_of_messages(dicts):
    assert dicts_to_json(dicts) == by_the_standard_library(dicts)


@given(st.binary())
def test_base64url_is_the_standard_librarys_with_or_without_padding(data):
    padded = base64.urlsafe_b64encode(data).decode()
    assert encode_base64url(data) == padded.rstrip("=")
    assert decode_base64url(padded) == decode_base64url(padded.rstrip("=")) == data


@pytest.mark.parametrize("part", [date(2024, 1, 1), b"bytes", {"a set"}, float("nan"), "\ud800", {("a", "b"): "text"}])
def test_what_json_cannot_hold_is_refused_among_text(part):
    with pytest.raises(InvalidInput, match="cannot be written as JSON"):
        to_json({"kind": "message", "message": {"role": "user", "content": part}})
    with pytest.raises(InvalidInput, match="cannot be written as JSON"):
        dicts_to_json([{"role": "user", "content": part}])

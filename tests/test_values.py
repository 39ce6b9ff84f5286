import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxwire import InvalidInput
from ctxwire.model.values import to_json

texts = st.recursive(st.text(), lambda inner: st.dictionaries(st.text(), inner, max_size=3), max_leaves=6)


@given(texts)
def test_text_is_written_byte_for_byte_as_the_standard_library_writes_it(value):
    # An artifact's id is a digest of these bytes.
    assert to_json(value) == json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


@pytest.mark.parametrize("part", [date(2024, 1, 1), b"bytes", {"a set"}, float("nan"), "\ud800", {("a", "b"): "text"}])
def test_what_json_cannot_hold_is_refused_among_text(part):
    with pytest.raises(InvalidInput, match="cannot be written as JSON"):
        to_json({"kind": "message", "message": {"role": "user", "content": part}})

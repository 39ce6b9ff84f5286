import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxwire import BudgetTooSmall, InvalidInput, LimitExceeded, compress
from tests.support.chat import orders

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=60),
    lambda inner: (
        st.lists(inner, max_size=8) | st.dictionaries(st.text(st.characters(), max_size=9), inner, max_size=8)
    ),
    max_leaves=40,
)
payloads = st.one_of(
    json_values.map(json.dumps),
    json_values.map(lambda value: json.dumps(value, indent=2)),
    st.lists(st.text(), max_size=40).map("\n".join),
    st.builds(str.__mul__, st.text(min_size=1, max_size=5), st.integers(1, 500)),
)


@given(payloads, st.integers(0, 200), st.text(max_size=9))
def test_any_text_fits_any_budget_or_the_needed_one(o200k, text, budget, query):
    try:
        done = compress(text, budget=budget, query=query)
    except BudgetTooSmall as error:
        done = compress(text, budget=(budget := error.needed), query=query)
    assert done.tokens == len(o200k.encode_ordinary(done.text)) <= budget
    assert done == compress(text, budget=budget, query=query)
    assert (done.text == text) is (done.original_tokens <= budget)


def test_what_fits_is_returned_byte_for_byte():
    text = '\ufeff{ "a" :\r\n 1.10 }  '
    assert compress(text, budget=100).text == text


def test_white_space_goes_before_any_value_and_digits_stay_exact():
    text = '{\n  "price" : 1.10,\n  "id" : 123456789012345678901234567890,\n  "city" : "\\u5317 \\u4eac"\n}'
    tight = '{"price":1.10,"id":123456789012345678901234567890,"city":"北 京"}'
    assert compress(text, budget=compress(tight, budget=99).tokens).text == tight


@pytest.mark.parametrize(
    "shape",
    [
        lambda rows: rows,
        lambda rows: {"data": {"total": 500, "rows": rows}},
        lambda rows: {row["id"]: row for row in rows},
    ],
)
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_record_380_of_500_is_there_whole_and_the_rest_is_counted(shape, start):
    text = compress(start + json.dumps(shape(orders()), indent=1), budget=150, query="What did A00380 cost?").text
    assert '{"id":"A00380","total":"2660.50","city":"town 6"}' in text
    *kept, note = text.splitlines()
    omitted, total = map(int, re.fullmatch(r"\[(\d+) of (\d+) JSON values omitted\]", note).groups())
    assert omitted == total - len(kept) > 490


def test_a_table_keeps_its_header():
    table = "day,wind\r\n" + "".join(f"d{n},{n % 9}\r\n" for n in range(900))
    lines = compress(table, budget=40, query="d777", content_type="text/csv; charset=utf-8").text.splitlines()
    assert lines[0] == "day,wind"
    assert "d777,3" in lines


@pytest.mark.parametrize(
    ("filler", "fact", "query"),
    [
        ("Nothing happened on day {}. ", "The boiler was repaired by Ines.", "who repairs boilers"),
        ("第{}天没有什么事情。", "锅炉是王师傅修好的。", "谁修的锅炉"),
    ],
)
@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps({"report": text})], ids=["plain", "in-json"])
def test_prose_keeps_the_sentence_that_matches(filler, fact, query, wrap):
    sentences = [filler.format(day) for day in range(400)]
    sentences.insert(250, f"{fact} ")
    assert fact in compress(wrap("".join(sentences)), budget=80, query=query).text


@pytest.mark.parametrize(
    "text",
    [
        " " * 10**6,
        "a" * 10**6,
        "[" * 10**5,
        "[" * 500 + "1," * 500 + "1" + "]" * 500,
        "9" * 10**5,
        '{"a": "' + "b " * 999,
    ],
    ids=range(6),
)
def test_odd_payloads_fit_too(text, o200k):
    assert compress(text, budget=60).tokens <= 60
    assert compress(text[:200_000], budget=60, encoding=o200k).tokens <= 60


def test_bad_input_is_named():
    with pytest.raises(InvalidInput, match="not bytes"):
        compress(b"a", budget=9)
    with pytest.raises(InvalidInput, match="budget"):
        compress("a", budget=-1)
    with pytest.raises(LimitExceeded):
        compress("a" * (2**25 + 1), budget=9)


def test_a_huge_key_is_not_repeated_before_each_of_its_values():
    text = compress(json.dumps({"key word " * 8000: list(range(12000))}), budget=300, query="7777").text
    assert "[7777]: 7777" in text

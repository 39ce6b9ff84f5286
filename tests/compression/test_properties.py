import json
import os
import re
import subprocess
import sys
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxwire import BudgetTooSmall, compress
from tests.compression.support import sales, short

WORDS = [
    "id",
    "name",
    "error",
    "price",
    "北京",
    "true",
    "007",
    "1,5",
    "$3",
    "2 ms",
    "2024-03-01",
    "a.b",
    "",
    "[1]",
    "\ud83d",
]
words = st.sampled_from(WORDS) | st.text(max_size=12)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | words
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=6) | st.dictionaries(words, inner, max_size=6), max_leaves=20
)
records = st.lists(st.dictionaries(st.sampled_from(WORDS[:5]), scalars | values), min_size=3, max_size=15)
grids = st.lists(st.lists(st.sampled_from(WORDS[:-1]), min_size=3, max_size=3), max_size=30)
fragments = st.sampled_from(
    [
        "<p>",
        "</p>",
        "<table>",
        "<tr><td>",
        "<a>",
        "&amp;",
        "\n",
        "\r",
        "\tat a.B(B.java:1)\n",
        "Error: x",
        "It is. ",
        "。",
    ]
)
payloads = st.one_of(
    (values | records).map(json.dumps),
    records.map(lambda rows: json.dumps({f"k{n}": row for n, row in enumerate(rows)}, indent=2)),
    records.map(lambda rows: "\n".join(map(json.dumps, rows))),
    records.map(lambda rows: json.dumps({"body": json.dumps(rows)})),
    grids.map(json.dumps),
    grids.map(lambda rows: "\n".join(map(";".join, rows))),
    grids.map(lambda rows: "<r>" + "".join(f'<e k="{a}"><v>{escape(b)}</v>{c}</e>' for a, b, c in rows) + "</r>"),
    st.lists(fragments | st.text(max_size=20), max_size=80).map("".join),
    st.builds(str.__mul__, st.text(min_size=1, max_size=5), st.integers(1, 500)),
)
queries = st.lists(
    st.sampled_from([*WORDS[:-1], "how many", "highest", "total", "why", "over 5", "in 2024"]) | st.text(max_size=5),
    max_size=4,
).map(" ".join)
content_types = st.sampled_from([None, "application/json", "text/csv", "text/html", "application/xml"])


@given(payloads, st.floats(0, 1.1), queries, content_types)
def test_any_text_fits_any_budget_or_the_needed_one(o200k, text, share, query, content_type):
    budget = int(len(o200k.encode_ordinary(text)) * share)
    try:
        done = compress(text, budget=budget, query=query, content_type=content_type)
    except BudgetTooSmall as error:
        done = compress(text, budget=(budget := error.needed), query=query, content_type=content_type)
    assert done.tokens == len(o200k.encode_ordinary(done.text)) <= budget
    assert done == compress(text, budget=budget, query=query, content_type=content_type)
    assert (done.text == text) is (done.original_tokens <= budget)
    done.text.encode()


exact = st.one_of(
    st.integers(10**3, 10**30).map(str),
    st.builds("{}.{:03}0".format, st.integers(0, 999), st.integers(0, 999)),
    st.integers(0, 9999).map('"00{}"'.format),
    st.lists(st.integers(1000, 10**9).map(str), min_size=1, max_size=70).map(" and ".join).map('"{}"'.format),
)
SHAPES = [
    lambda rows: "[" + ",".join(f'{{"id":{a},"in":{{"price":{b}}},"tags":[{c}]}}' for a, b, c in rows) + "]",
    lambda rows: "id,price,code\n" + "\n".join(map(",".join, rows)),
    lambda rows: "<r>" + "".join(f"<e><id>{a}</id><price>{b}</price><n>{c}</n></e>" for a, b, c in rows) + "</r>",
    lambda rows: "\n".join(f"INFO sent {a} to {b} in {c}" for a, b, c in rows),
]


@given(
    st.lists(st.tuples(exact, exact, exact), min_size=8, max_size=25),
    st.sampled_from(SHAPES),
    st.floats(0.1, 0.9),
    queries,
)
def test_every_number_is_in_the_input_or_marked_as_computed(rows, shape, share, query):
    text = shape(rows)
    budget = max(int(compress(text, budget=10**6).tokens * share), 20)
    short = compress(text, budget=budget, query=query).text
    marked = r"(?m)^computed: .*|\[[^\[\]]*(?:omitted|alike|numbers|times)\]|\d+ equal records|(?:column|table)\d+"
    number = r"\d+(?:\.\d+)?"
    assert set(re.findall(number, re.sub(marked, "", short))) <= set(re.findall(number, text))


def test_other_processes_give_the_same_text():
    rows = [row | {"tags": [row["city"], "x"], "lines": [{"sku": row["day"]}] * 2} for row in sales()]
    query = "How many paid sales in Osaka or Quito were over 50 in 2024?"
    program = f"import sys, ctxwire; print(ctxwire.compress(sys.stdin.read(), budget=2000, query={query!r}).text)"
    for seed in "12":
        done = subprocess.run(
            [sys.executable, "-c", program],
            input=json.dumps(rows),
            capture_output=True,
            encoding="utf-8",
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        assert done.stdout == short(rows, query, 2000) + "\n"


ODD = {
    "spaces": " " * 10**6,
    "one letter": "a" * 10**6,
    "digits": "9" * 10**5,
    "line breaks": "\n" * 10**5 + "x",
    "open string": '{"a": "' + "b " * 999,
    "quotes": '"' * 10**5,
    "commas": ",,,\n" * 10**4,
    "open tags": "<div>" * 10**4,
    "empty objects": json.dumps([{}] * 9999),
    "nulls": json.dumps([[None] * 3] * 999),
    "different keys": json.dumps([{f"k{n}": {f"j{n}": [n]}} for n in range(3000)]),
    "huge key": json.dumps({"key word " * 8000: list(range(12000))}),
    "huge exponents": "[" + ",".join(f'{{"n":1e{n}999999}}' for n in range(999)) + "]",
    "strings in strings": json.dumps([json.dumps([json.dumps([json.dumps(["It is so. " * 999])])])]),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_payloads_fit_too(name, o200k):
    short(ODD[name], "What is the highest total n?", 60)
    short(ODD[name][:200_000], "why", 200, encoding=o200k)

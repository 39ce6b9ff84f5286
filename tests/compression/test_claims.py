"""What the text says of likeness, of absence and of the bounds of a result."""

import base64
import json
import random

import pytest

from ctxwire import compress, fit
from tests.compression.support import computed, sales, short

CURSOR = base64.urlsafe_b64encode(random.Random(0).randbytes(112)).decode()
SCREENSHOT = base64.b64encode(b"\x89PNG\r\n\x1a\n\0" + random.Random(0).randbytes(9000)).decode()


@pytest.mark.parametrize(
    ("line", "usual", "odd"),
    [
        ('10.0.0.{n} [01/May/2024:10:00:{s:02}] "GET /items/{n}" {value} {n}7', 200, 503),
        ("10:00:{s:02} job {n} exited with code {value}", 0, 137),
        ("10:00:{s:02} job {n} ran on shard {value}", "a", "b"),
        ("10:00:{s:02} job {n} took {n}{value}ms", "", "000"),
    ],
)
@pytest.mark.parametrize("query", ["", "Did everything go well?"])
def test_the_odd_line_is_shown_apart(line, usual, odd, query):
    lines = [line.format(n=n, s=n % 60, value=odd if n == 41 else usual) for n in range(100)]
    text = short("\n".join(lines), query, 150)
    assert lines[41] in text.splitlines()
    assert "[1 of 99 alike but for numbers]" in text


def test_lines_are_simply_alike_if_only_their_times_differ():
    assert "[1 of 60 alike]" in short("".join(f"10:00:{n:02} heartbeat\n" for n in range(60)), budget=80)


def test_payments_that_share_only_a_memo_are_not_alike():
    payments = [{"id": n, "memo": "Thank you for your order", "amount": n * 37 % 101} for n in range(100)]
    assert "alike" not in short(payments)


@pytest.mark.parametrize("query", ["", "Is everything fine?"])
def test_the_record_with_a_rare_value_is_shown(query):
    checks = [{"name": f"check {n}", "code": 7 if n == 41 else 0, "ms": n * 37 % 101} for n in range(100)]
    assert '{"name":"check 41","code":7' in short(checks, query, 150)


@pytest.mark.parametrize("spelling", ["358,000", "358.000,00 €", "358 000", "3,58,000", "358'000"])
@pytest.mark.parametrize("asked", ["358000", "358,000"])
def test_a_number_is_found_however_it_is_grouped(spelling, asked):
    rows = [{"who": f"p{n}", "paid": spelling if n == 41 else str(n)} for n in range(100)]
    text = short(rows, f"Who paid {asked}?", 150)
    assert '{"who":"p41"' in text
    assert "no value contains" not in text


@pytest.mark.parametrize(
    "payload",
    [
        [*sales(), {"id": "358k"}],
        [*sales(), {"id": "358000".translate({digit: digit + 0xFEE0 for digit in range(48, 58)})}],
        [*sales(), {"id": "35-80-00"}],
        "<table>" + "".join(f"<tr id='row{n}000'><td>a<td>b" for n in range(400)) + "</table>",
    ],
    ids=["scaled", "wide digits", "parted", "in markup"],
)
def test_nothing_is_called_absent_that_is_there_in_another_spelling(payload):
    assert "no value contains" not in short(payload, "How many have 358000?")


@pytest.mark.parametrize(
    ("payload", "kept"),
    [
        ({"items": sales(), "nextPageToken": CURSOR}, [CURSOR]),
        ({"data": {"sales": {"nodes": sales(), "pageInfo": {"hasNextPage": True}}}}, ['"hasNextPage":true']),
        (
            {"kind": "x", "rows": sales(), "total": 9001, "incomplete_results": True},
            ["9001", "incomplete_results: true"],
        ),
        ({"data": sales(), "errors": [{"message": "shard 2 is down", "path": ["a"]}] * 2}, ["shard 2 is down"]),
        (json.dumps(sales()) + "\n[Truncated. Use offset=400 for more.]", ["offset=400"]),
        ("".join(f"src/a{n}.py\n" for n in range(400)) + "(Results are truncated.)", ["are truncated"]),
    ],
    ids=["cursor", "flag", "total", "errors", "after JSON", "after a listing"],
)
@pytest.mark.parametrize("query", ["How many are there?", "What did S00380 cost?"])
def test_what_says_that_there_is_more_stays_whole(payload, kept, query):
    text = short(payload, query, 150)
    assert [part for part in kept if part not in text] == []


def test_a_cursor_that_does_not_fit_is_not_cut_and_no_count_is_stated():
    text = short({"items": sales(), "nextPageToken": CURSOR}, "How many?", 70)
    assert CURSOR[:8] not in text
    assert computed(text) == []


@pytest.mark.parametrize("image", [f"data:image/png;base64,{SCREENSHOT}", SCREENSHOT, SCREENSHOT.replace("/", "\\/")])
def test_a_file_in_base64_is_never_sent_as_text(image):
    payload = f'{{"url":"a","shot":"{image}","ok":true}}'
    text = compress(payload, budget=10**6).text
    assert json.loads(text) == {
        "url": "a",
        "shot": f"[Binary content, not shown: image/png, {len(image)} characters of base64]",
        "ok": True,
    }
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Look."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": payload},
    ]
    assert fit(messages, budget=10**6).messages[-1]["content"] == text


def test_a_korean_noun_is_found_with_its_particle():
    filler = "".join(f"{day}일에는 아무 일도 없었습니다. " for day in range(200))
    assert "보일러를 고쳤습니다" in short(f"{filler}민수가 보일러를 고쳤습니다. {filler}", "보일러", 60)

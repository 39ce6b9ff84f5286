import json

import pytest

from ctxwire import compress
from tests.compression.support import short


def noise(count, start=0):
    return "".join(
        f"2024-05-01 10:{n // 60 % 60:02}:{n % 60:02} INFO served /items/{n} in {n % 90} ms\n"
        for n in range(start, start + count)
    )


def frames(package, count):
    return "".join(f"\tat {package}.Layer{n}.call(Layer{n}.java:{n + 10})\n" for n in range(count))


@pytest.mark.parametrize("query", ["", "When was item 77 served?"])
def test_errors_and_the_summary_stay_whatever_the_query(query):
    log = noise(900) + "2024-05-01 10:15:00 ERROR disk is full\n" + noise(900, 900) + "3 passed, 1 failed\n" + noise(3)
    text = short(log, query, 250)
    assert "ERROR disk is full" in text
    assert "3 passed, 1 failed" in text
    assert "[1 of 1803 alike but for numbers]" in text
    assert ("/items/77 " in text) or not query
    assert text.splitlines()[-1].endswith("of 1805 lines omitted]")


def test_a_chain_keeps_its_root_cause_and_where_the_program_met_it():
    trace = (
        f"java.lang.RuntimeException: job stopped\n{frames('org.jobs', 60)}"
        f"Caused by: java.io.IOException: cannot load\n{frames('org.files', 60)}"
        f"Caused by: java.lang.NumberFormatException: bad digit\n{frames('java.lang', 5)}"
        f"\tat shop.Prices.parse(Prices.java:88)\n{frames('org.files', 60)}"
    )
    text = short(trace, budget=90)
    assert "NumberFormatException: bad digit" in text
    assert "Prices.java:88" in text


def test_a_python_traceback_keeps_its_last_frame():
    calls = "".join(f'  File "step{n}.py", line {n}, in run\n    step{n + 1}.run()\n' for n in range(200))
    text = short(f"Traceback (most recent call last):\n{calls}KeyError: 'sku'\n", budget=60)
    assert "KeyError: 'sku'" in text
    assert 'File "step199.py", line 199' in text


def test_a_failing_test_keeps_its_own_error_among_others():
    docstring = "    This does a great many things. Each of them is described here at length.\n" * 30
    report = "".join(
        f"_____ test_{name} _____\n{docstring}E   KeyError: '{key}'\n\nshop.py:{line}: KeyError\n"
        for name, key, line in [("cart", "alpha", 11), ("refund", "omega", 22), ("tax", "sigma", 33)]
    )
    text = short(report, "Why does test_refund fail?", 70)
    assert "KeyError: 'omega'\nshop.py:22" in text


def test_the_slowest_line_is_found_across_units():
    log = noise(700) + "2024-05-01 10:15:00 INFO served /items/5 in 3 s\n" + noise(700)
    assert "in 3 s" in short(log, "Which request was the slowest?", 150)


def test_lines_are_counted():
    log = noise(700) + "".join(f"2024-05-01 11:00:00 INFO evicted {n}\n" for n in range(41))
    assert "evicted=41" in short(log, "How many were evicted?", 150)


@pytest.mark.parametrize(
    ("filler", "fact", "query"),
    [
        ("Nothing happened on day {}. ", "The boiler was repaired by Ines.", "who repairs boilers"),
        ("第{}天没有什么事情。", "锅炉是王师傅修好的。", "谁修的锅炉"),
    ],
)
@pytest.mark.parametrize(
    "wrap", [str, lambda text: json.dumps({"report": text}), "<html><p>{}</html>".format], ids=["plain", "json", "html"]
)
def test_prose_keeps_the_sentence_that_matches(filler, fact, query, wrap):
    sentences = [filler.format(day) for day in range(400)]
    sentences.insert(250, f"{fact} ")
    assert fact in short(wrap("".join(sentences)), query, 80)


def test_a_sentence_that_goes_on_with_a_pronoun_is_kept_too():
    filler = "".join(f"Nothing happened on day {day}. " for day in range(200))
    assert "It cost nine crowns." in short(f"{filler}A boiler was bought. It cost nine crowns. {filler}", "boiler", 60)


def test_a_page_loses_its_scripts_and_says_that_markup_is_gone():
    page = f"<!doctype html><script>{'track();' * 900}</script><h1>Hours</h1><p>Open 9 &amp; <b>later</b>.</p>"
    assert short(page, budget=30) == "Hours\n\nOpen 9 & later.\n[markup omitted]"


def test_a_long_sentence_keeps_some_words_at_any_budget_that_has_room_for_them():
    text = " ".join(f"and on day {day} it rained in Zürich for {day * 7} minutes," for day in range(15))
    for budget in range(30, 90):
        assert compress(text, budget=budget, query=text).text.startswith("and on"), budget

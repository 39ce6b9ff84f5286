"""Facts and layouts that would be false if a payload were read naively."""

import base64
import random
import time

import pytest

from ctxwire import compress
from tests.compression.support import as_csv, computed, fact, sales, short

MANY = range(200)


def column(values, name="v"):
    return [{"label": f"n{at}", name: value} for at, value in enumerate(values)]


def sheet(after="", within=""):
    return "id,item,n\n" + "".join(f"X{n},a,{n}\n" + within * (n % 50 == 20) for n in MANY) + after


def tokens(text):
    return compress(text, budget=10**7).tokens


@pytest.mark.parametrize(
    "text",
    [
        sheet(within="Subtotal,,500\n"),
        sheet(within="East Total,,500\n"),
        sheet("Total (200 items),,19900\n"),
        sheet("\nother,kind,cost\n" + "z,b,1000\n" * 20),
        "Account,12345\nFrom,2024-01-01\nTo,2024-02-01\nBalance,5\n\n" + sheet(),
    ],
    ids=["subtotals", "totals of groups", "a total with a remark", "a table below", "a table above"],
)
def test_rows_that_are_not_records_change_no_fact(text):
    done = short(text, "total n", 600)
    assert fact(done, "n of records:") == "n of records: sum=19900, mean=99.5, values=200"
    assert " of 200 records" in done.splitlines()[-1]


def test_a_category_called_total_is_a_record():
    assert "count of records: 204" in computed(short(sheet(within="Total,a,1\n"), "how many"))


def test_a_last_record_with_only_its_id_is_no_footnote():
    assert "count of records: 202" in computed(short(sheet("X200,,\nX201,,\n"), "how many"))


def test_a_first_record_is_no_heading():
    text = "".join(f"user{n},london,admin\n" for n in MANY)
    assert "count of records: 200" in computed(short(text, "how many", content_type="text/csv"))
    rows = [["ann", "x1"], ["bob", "7a"], *([f"n{n}", f"y{n}"] for n in MANY)]
    assert "count of records: 202" in computed(short(rows, "how many"))


def test_a_list_beside_rows_does_not_name_their_columns_by_chance():
    assert "max red" not in short({"tags": ["red", "blue"], "points": [[n, 2 * n] for n in MANY]}, "max")


def test_a_quote_that_is_never_closed_gives_no_count():
    assert "count of records" not in short(sheet(within='Y,a,"1\n').replace('"', "", 3), "how many")


def test_a_log_with_commas_is_no_table():
    text = "".join(f"2024-01-01 10:00:00,{n:03} INFO a, b, c={n}\n" for n in MANY)
    assert "of 200 lines" in short(text)


def test_markdown_may_escape_a_bar():
    text = "| name | n |\n|---|---|\n" + "".join(f"| a{n} | {n} |\n" for n in MANY) + "| a\\|b1 | 900 |\n"
    assert '{"n":"900","name":"a|b1"}' in fact(short(text, "largest n"), "max n")


def test_a_total_among_numbers_by_name_is_not_added():
    assert "sum=19900," in short({f"k{n}": n for n in MANY} | {"total": 19900}, "sum")


def test_a_constant_is_summed():
    assert "sum=2000," in short(column([10] * 200, "amount"), "total amount")


@pytest.mark.parametrize("odd", ["pending", "1.5 million", "12 or 13", "∞", "<5"])
def test_one_value_that_cannot_be_read_leaves_its_column_without_facts(odd):
    done = short(column([*map(str, MANY), odd, "7"]), "total and largest v")
    assert [line for line in computed(done) if not line.startswith("count")] == []


def test_a_word_among_numbers_is_shown():
    assert "pending" in short(column([*map(str, range(77)), "pending", *map(str, MANY)]), "total v", 150)


def test_sizes_in_letters_are_ordered_and_not_added():
    done = short(column([*(f"{n}K" for n in MANY), "1.5M", "900"]), "total and largest v")
    assert '"1.5M"' in fact(done, "max v")
    assert "sum=" not in done


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("v", [f"{n}M" if n % 2 else f"{n}B" for n in MANY]),
        ("python", [f"3.{8 + n % 5}" for n in MANY]),
        ("v", [f"{n + 1}.125" if n % 2 else str(n) for n in MANY]),
        ("v", [1.125, *(f"{n},5" for n in MANY)]),
        ("v", [f"2024-01-01 10:00:{n % 60:02}{'Z' * (n % 2)}" for n in MANY]),
        ("v", [f"2024-01-{n % 28 + 1:02} or later" for n in MANY]),
        ("version", [f"1.{n % 13}" for n in MANY]),
        ("v", [f"10.{100 + n % 100}.100.100" for n in MANY]),
        ("v", [f"+44207000{n:03}" for n in MANY]),
    ],
    ids=[
        "multipliers",
        "unnamed versions",
        "either mark",
        "both marks",
        "some zones",
        "more than a date",
        "versions",
        "addresses",
        "telephones",
    ],
)
def test_what_only_looks_like_amounts_is_not_ordered(name, values):
    assert not fact(short(column(values, name), f"highest {name}"), "max")


@pytest.mark.parametrize("name", ["zip", "birth_year", "localPort", "user_ids"])
def test_labels_are_not_summed(name):
    assert "sum=" not in short(column(range(1900, 2100), name), "total")


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([*(f"{n}.00" for n in MANY), "(900.00)"], "19000.00"),
        (["950 €", *["1.200 €"] * 200], "240950"),
        (["950", *["1.200"] * 200], "240950"),
        ([f"${n + 1},000" for n in MANY], "20100000"),
        ([f"₹{n}" for n in MANY], "19900"),
        (["₹1,00,000", *(f"₹{n}" for n in MANY)], "119900"),
        ([f"R$ {n},00" for n in MANY], "19900.00"),
        ([f"USD {n}" for n in MANY], "19900"),
        ([f"CHF 1'{n:03}.50" for n in MANY], "220000.00"),
        ([*map(str, MANY), "900-"], "19000"),
        ([*map(str, MANY), "\uff19\uff10"], "19990"),
        ([f"{10**30 + 1} kb", *["1 mb"] * 200], str(10**33 + 200_001_000)),
    ],
)
def test_sums_are_exact(values, total):
    assert f"sum={total}," in short(column(values), "total v")


def test_amounts_that_could_be_read_in_two_ways_are_ordered_and_not_added():
    done = short(column([f"{n + 1}.125" for n in MANY]), "total and largest v")
    assert '"200.125"' in fact(done, "max v")
    assert "sum=" not in done


def test_another_column_may_show_the_decimal_mark():
    rows = [{"fee": f"{n},50", "v": f"{n + 1}.125"} for n in MANY]
    assert "sum=20125000," in fact(short(rows, "total v"), "v of")


@pytest.mark.parametrize(
    ("name", "units"), [("currency", ["JPY", "USD"]), ("w", ["jpy", "usd"]), ("x", ["kg", "lb"]), ("side", ["S", "H"])]
)
def test_a_unit_in_its_own_field_divides_every_fact(name, units):
    rows = [{"id": n, "amount": n, name: units[n % 2]} for n in MANY]
    done = short(rows, "total and highest amount, and how many are over 50", 800)
    assert "sum=10000," in fact(done, f'amount of records where {name}="{units[1]}":')
    assert all(f"where {name}=" in line for line in computed(done) if "amount of" in line or "amount >" in line)


def test_the_currency_of_an_order_divides_the_sums_of_its_items():
    orders = [{"id": n, "ccy": ["JPY", "USD"][n % 2], "items": [{"price": n}, {"price": 1}]} for n in MANY]
    done = short(orders, "total price", 600)
    assert "sum=10100," in fact(done, 'price of items where records.ccy="USD":')
    assert not fact(done, "price of items:")


@pytest.mark.parametrize("label", ["All", "Summe", "合計", "Total"])
@pytest.mark.parametrize("write", [list, as_csv])
def test_a_total_is_known_by_its_arithmetic(label, write):
    rows = [{"name": "abcdefghij"[n % 10] * (1 + n // 10), "v": n} for n in range(100)]
    done = short(write([*rows, {"name": label, "v": 4950}]), "total v", 150)
    assert fact(done, "v of") == "v of records: sum=4950, mean=49.5, values=100"
    assert label in done
    assert " of 100 records" in done


def test_a_total_of_rounded_amounts_and_a_mean_after_it_are_no_records():
    exact = [n * n / 7 for n in MANY]
    text = "id,item,n\n" + "".join(f"X{n},a,{value:.2f}\n" for n, value in enumerate(exact))
    done = short(f"{text}Suma,,{sum(exact):.2f}\nMedia,,{sum(exact) / 200:.2f}\n", "how many")
    assert "count of records: 200" in computed(done)


def test_a_last_row_that_may_be_the_total_of_all_pages_leaves_no_facts():
    done = short("name,item,n\n" + "".join(f"ann,a,{n}\n" for n in MANY) + "Gesamt,,987654\n", "total n")
    assert computed(done) == []
    assert " of 201 rows" in done


def test_a_category_that_includes_the_others_leaves_no_facts():
    people = {"f": lambda n: n * n, "m": lambda n: 7 * n, "both": lambda n: n * n + 7 * n}
    rows = [{"town": f"t{n}", "sex": sex, "people": count(n)} for n in MANY for sex, count in people.items()]
    done = short(rows, "How many rows, and total people?")
    assert computed(done) == []


def test_a_running_balance_is_not_added():
    rows = [{"paid": n * n, "balance": sum(k * k for k in range(n + 1))} for n in MANY]
    done = short(rows, "total paid and total balance")
    assert fact(done, "paid of")
    assert not fact(done, "balance of")


def test_a_comparison_may_be_in_thousands():
    assert "count of records where v > 2000: 99" in computed(short(column(range(0, 4000, 20)), "How many v over 2k?"))


def test_a_delimiter_within_a_cell_leaves_no_sum():
    assert "sum=" not in short(sheet("X200,a,1,200\nX201,a,5\n"), "total n")


@pytest.mark.parametrize("units", [",,kg", "(text),(text),(kg)"])
def test_a_row_of_units_is_no_record(units):
    done = short(sheet().replace("\n", f"\n{units}\n", 1), "How many, and total n?")
    assert "count of records: 200" in computed(done)
    assert "sum=19900," in fact(done, "n (kg) of")


@pytest.mark.parametrize(
    "months", [("28. Februar", "1. März"), ("28 févr.", "1 août"), ("28 de enero de", "1 de abril de")]
)
def test_months_are_read_in_other_languages(months):
    earlier, later = (f"{day} 2024" for day in months)
    assert later in fact(short(column([earlier] * 200 + [later], "day"), "latest day"), "max day")


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("2024/01/01 10:00:00.100", "2024/01/01 10:00:00.200"),
        ("2024-01-01 23:00:00 +0900 JST", "2024-01-01 19:00:00 +0000 UTC"),
        ("1/22/2024 11:00 a.m.", "1/22/2024 1:00 p.m."),
        ("Mar 28, 2024 11:00 AM EST", "Mar 28, 2024 1:00 PM EST"),
    ],
)
def test_times_are_ordered_by_all_that_they_say(earlier, later):
    assert later in fact(short(column([earlier] * 200 + [later], "time"), "latest time"), "max time of records:")


def test_a_comparison_converts_its_unit_and_states_it():
    rows = column([f"{5 * n}ms" for n in MANY] + ["2s"], "latency")
    assert "count of records where latency > 0.500 s: 100" in computed(short(rows, "How many had latency over 500 ms?"))


def test_ranges_of_amounts_and_days_filter():
    rows = sales()
    count = sum(10 <= row["amount"] <= 20 for row in rows)
    assert f"10 <= amount <= 20: {count}\n" in short(rows, "How many have an amount between 10 and 20?")
    count = sum("2024-03-15" <= row["day"] <= "2024-06-30" for row in rows)
    assert f"<= 2024-06-30: {count}\n" in short(as_csv(rows), "How many between 2024-03-15 and 2024-06-30?")


def test_html_cells_that_span_rows_push_no_others_along():
    rows = "".join(f"<tr>{f'<td rowspan=4>R{n}' * (n % 4 == 0)}<td>c{n}<td>{n}" for n in MANY)
    assert "sum=19900," in short(f"<html><table><tr><th>region<th>city<th>people{rows}</table>", "total people")


def test_an_amount_that_spans_rows_is_added_once():
    rows = "".join(f"<tr><td>c{n}{f'<td rowspan=4>{n}' * (n % 4 == 0)}<td>x" for n in MANY)
    assert "sum=4900," in short(f"<html><table><tr><th>city<th>fee<th>kind{rows}</table>", "total fee")


def test_the_levels_of_an_html_heading_are_no_records():
    heading = "<tr><th rowspan=2>shop<th colspan=2>sales<tr><th>2023<th>2024"
    done = short(f"<html><table>{heading}{''.join(f'<tr><td>c{n}<td>{n}<td>{2 * n}' for n in MANY)}</table>", "total")
    assert "sum=39800," in fact(done, "sales 2024 of")


def test_markup_does_not_join_numbers():
    page = "<html><p>10<sup>2</sup> m<sup>2</sup> <del>$50</del> <b>40</b><i>99</i> <b>1</b>23" + "<div></div>" * 99
    assert short(page, budget=50) == "10^2 m2 ~~$50~~ 40 99 123\n[markup omitted]"
    text = "<r>" + "".join(f"<p n='{n}'>note<a>1</a><b>2</b></p>" for n in MANY) + "</r>"
    assert "note12" not in short(text)


def test_xml_whose_order_matters_is_no_table():
    text = "<dict>" + "".join(f"<key>k{n}</key><string>v{n}</string>" for n in MANY) + "</dict>"
    assert "markup and comments" not in short(text, budget=tokens(text) - 20)


def test_attributes_of_two_namespaces_are_both_kept():
    text = "<r xmlns:a='a' xmlns:b='b'>" + "".join(f"<item a:v='x{n}' b:v='y{n}'/>" for n in MANY) + "</r>"
    assert "x7,y7" in short(text, budget=tokens(text) - 20)


def test_many_attributes_take_linear_time():
    def seconds(count):
        text, start = "<r " + " ".join(f"a{n}='1'" for n in range(count)) + "/>", time.process_time()
        short(text)
        return time.process_time() - start

    assert seconds(40_000) < 30 * max(seconds(4000), 0.02)


def test_text_after_base64_is_not_called_binary():
    text = base64.encodebytes(random.Random(1).randbytes(9000)).decode() + "ERROR the upload failed\n"
    assert "ERROR the upload failed" in short(text)


def test_one_long_line_is_counted_as_one():
    done = short(" ".join(f"w{n}=paid" for n in range(3000)), "how many paid")
    assert (computed(done), done.splitlines()[-1]) == (["lines with paid=1"], "[parts of lines omitted]")


def test_errors_in_a_log_are_counted_by_their_level():
    text = "".join(f"12:00:00 {'INFO' if n % 10 else 'ERROR'} request {n} errors=0\n" for n in MANY)
    assert computed(short(text, "How many errors?")) == ["lines with ERROR=20"]


def test_a_counted_phrase_does_not_end_within_a_number():
    text = "".join(f"12:00:00 INFO sent to node {n}\n" for n in MANY)
    assert "sent to node 1=1\n" in short(text, "How often was it sent to node 1")


def test_lines_that_are_alike_are_counted_once():
    assert short("".join(f"10:00:00 INFO request {n} done\n" for n in MANY), budget=170).count("alike") == 1


@pytest.mark.parametrize("took", ["1,250ms", "2m30s", "1h0m0.1s"])
def test_the_slowest_line_may_have_groups_or_minutes(took):
    lines = [f"request {n} took {n}ms" for n in MANY]
    assert took in short("\n".join([*lines[:77], f"request 999 took {took}", *lines[77:]]), "slowest request", 50)

"""Checks every fact that is stated of a generated table against the values that the table was written from."""

import json
import random
import re
from collections import Counter
from decimal import Decimal

import pytest

from ctxwire import compress
from tests.compression.ledgers import WRITERS, ledger
from tests.compression.support import computed

QUERIES = [
    "What is the total amount?",
    "How many are paid, and what is their total amount by state?",
    "Which has the highest amount, and which is the latest day?",
    "Which open one has the lowest amount?",
    "How many have an amount over 500?",
    "",
]
SUBJECT = r"(?:records|table1)(?: where (?P<where>.*?))?"


def meets(record, condition):
    comparison = re.fullmatch(r"amount > (\d+)(?: \S+)?", condition)
    if comparison:
        return record["amount"] > int(comparison[1])
    name, value = condition.split("=")
    if name == "amount":
        return record[name] == 500
    return record[name].lower() == json.loads(value)


def check(line, records):
    """Asserts that the fact is true, and returns its kind. A fact of a kind that is not known here fails."""
    for kind, pattern in {
        "count": rf"count of {SUBJECT}: (?P<count>\d+)",
        "counts": rf"count of {SUBJECT} by (?P<by>\w+): (?P<parts>.*)",
        "sums": rf"sum of amount(?: in \S+)? of {SUBJECT} by (?P<by>\w+): (?P<parts>.*)",
        "sum": rf"amount(?: in \S+)? of {SUBJECT}: sum=(?P<sum>\S+), mean=(?P<mean>\S+), values=(?P<count>\d+)",
        "extreme": rf"(?:#(?P<place>\d) by )?(?P<end>max|min) (?P<of>\w+) of {SUBJECT}(?: \(\d+ tie\))?: (?P<it>.*)",
    }.items():
        fact = re.fullmatch(pattern, line.lower())
        if fact:
            conditions = fact["where"].split(" and ") if fact["where"] else []
            chosen = [record for record in records if all(meets(record, one) for one in conditions)]
            CHECKS[kind](fact, chosen)
            return kind
    raise AssertionError(line)


def check_count(fact, records):
    assert int(fact["count"]) == len(records)


def check_counts(fact, records):
    if fact["by"] in ("state", "ccy"):
        stated = {value: int(count) for value, count in re.findall(r"(\w+)=(\d+)", fact["parts"])}
        assert stated == Counter(record[fact["by"]].lower() for record in records)


def check_one_currency(records):
    assert len({record.get("ccy") for record in records}) == 1


def check_sum(fact, records):
    check_one_currency(records)
    check_count(fact, records)
    total = sum(record["amount"] for record in records)
    assert Decimal(fact["sum"]) == total
    assert Decimal(fact["mean"]) == pytest.approx(total / len(records), rel=Decimal("1e-5"))


def check_sums(fact, records):
    for value, total in re.findall(r"(\w+)=(\S+) \(mean", fact["parts"]):
        group = [record for record in records if record[fact["by"]].lower() == value]
        check_one_currency(group)
        assert Decimal(total) == sum(record["amount"] for record in group)


def check_extreme(fact, records):
    if fact["of"] == "amount":
        check_one_currency(records)
    values = sorted((record[fact["of"]] for record in records), reverse=fact["end"] == "max")
    name = re.search(r'"name":"(.*?)"', fact["it"])[1]
    [named] = [record for record in records if record["name"].lower() == name]
    assert named[fact["of"]] == values[int(fact["place"] or 1) - 1]


CHECKS = {"count": check_count, "counts": check_counts, "sum": check_sum, "sums": check_sums, "extreme": check_extreme}


def stated_kinds(seed, writer):
    chance = random.Random(f"{writer} {seed}")
    table = ledger(chance)
    payload = WRITERS[writer](table.rows)
    query = QUERIES[seed % len(QUERIES)]
    text = compress(payload, budget=250, query=query).text
    try:
        stated_size = re.search(r"of (\d+) records", text.splitlines()[-1])
        assert not stated_size or int(stated_size[1]) == len(table.records)
        assert "alike" not in text
        return {check(line, table.records) for line in computed(text)}
    except (AssertionError, ValueError) as error:
        raise AssertionError(f"{writer} {seed} {table.locale} {table.rows[:3]} {table.rows[-2:]}\n{text}") from error


@pytest.mark.parametrize("writer", WRITERS)
def test_no_stated_fact_is_false_and_most_are_stated(writer):
    kinds = [stated_kinds(seed, writer) for seed in range(60)]
    assert sum("sum" in stated for stated in kinds[:: len(QUERIES)]) >= 6
    assert sum("extreme" in stated for stated in kinds[2 :: len(QUERIES)]) >= 8

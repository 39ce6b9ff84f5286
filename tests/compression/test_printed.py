"""Python's literals, and the tables that commands print."""

import json
import pprint
import subprocess
from collections import OrderedDict
from dataclasses import make_dataclass
from datetime import date
from decimal import Decimal
from http import HTTPStatus

import pytest

from tests.compression.support import computed, fact, sales, short

Sale = make_dataclass("Sale", list(sales()[0]))


@pytest.mark.parametrize(
    "write",
    [
        repr,
        lambda rows: pprint.pformat(rows, width=30, sort_dicts=False),
        lambda rows: "\n".join(map(repr, rows)),
        lambda rows: repr(tuple(map(OrderedDict, rows))),
        lambda rows: repr([Sale(**row) for row in rows]),
        lambda rows: repr([row | {"day": date.fromisoformat(row["day"])} for row in rows]),
        lambda rows: repr([row | {"amount": Decimal(str(row["amount"]))} for row in rows]),
    ],
    ids=["repr", "pprint", "lines", "ordered", "dataclasses", "dates", "decimals"],
)
@pytest.mark.parametrize("query", ["What did S00380 cost?", "How many were cancelled in 2024?"])
def test_a_literal_gives_what_the_same_data_gives_in_json(write, query):
    assert short(write(sales()), query) == short(json.dumps(sales()), query)


def test_an_object_with_no_literal_is_a_string():
    rows = [{"id": n, "status": HTTPStatus.GONE if n == 7 else HTTPStatus.OK, "note": "a <b>"} for n in range(200)]
    assert '{"id":7,"status":"<HTTPStatus.GONE: 410>","note":"a <b>"}' in short(repr(rows))


def test_code_in_a_literal_is_not_run(tmp_path):
    short(f"[{', '.join([f'open({str(tmp_path / chr(97))!r}, {chr(119)!r})'] * 200)}]")
    assert list(tmp_path.iterdir()) == []


def test_a_pod_in_trouble_comes_with_its_row():
    rows = [(f"api-{n:03}", "1/1", "Running", "0", f"{n % 9}d") for n in range(100)]
    rows[41] = ("api-041", "0/1", "CrashLoopBackOff", "12 (3m ago)", "5d")
    lines = ["{:10}{:8}{:19}{:14}{}".format(*row) for row in [("NAME", "READY", "STATUS", "RESTARTS", "AGE"), *rows]]
    text = short("\n".join(["$ kubectl get pods", *lines]), "Is everything healthy?", 150)
    assert '{"NAME":"api-041","READY":"0/1","STATUS":"CrashLoopBackOff","RESTARTS":"12 (3m ago)"' in text


def test_a_cell_may_be_empty_and_a_name_may_have_a_space():
    rows = [(f"c{n:011}", "80/tcp" * (n % 2), f"web_{n}") for n in range(100)]
    text = "\n".join("{:15}{:9}{}".format(*row) for row in [("CONTAINER ID", "PORTS", "NAMES"), *rows])
    assert '{"CONTAINER ID":"c00000000040","PORTS":"","NAMES":"web_40"}' in short(text, "web_40")


def test_a_cell_that_goes_on_in_the_next_row_leaves_no_count():
    rows = "".join(f" {n:3} | some text\n" + "     | and more\n" * (n % 9 == 0) for n in range(100))
    assert not fact(short(f" id  | note\n-----+------\n{rows}(100 rows)\n", "How many?", 150), "count")


@pytest.mark.parametrize(
    ("start", "record", "end"),
    [
        ("      city  amount\n", "{n:<3}  Rome  {amount:>6}\n", "\n[120 rows x 2 columns]"),
        (",city,amount\n", "{n},Rome,{amount}\n", ""),
        ("id,city,amount\n", "{n},Rome,{amount}\n", "Generated on 2024-03-01, by admin\n"),
        ("", "    id = {n}\n  city = Rome\namount = {amount}\n\n", ""),
        ("", "-[ RECORD {n} ]--\nid     | {n}\ncity   | Rome\namount | {amount}\n", ""),
        ("", "*** {n}. row ***\n    id: {n}\n  city: Rome\namount: {amount}\n", "120 rows in set (0.00 sec)\n"),
    ],
    ids=["pandas", "its CSV", "a footnote", "sqlite -line", "psql", "mysql"],
)
def test_every_record_is_found_however_it_is_printed(start, record, end):
    records = "".join(record.format(n=n, amount=n * 37 % 900) for n in range(120))
    text = short(start + records + end, "How many, and what total amount?", 150)
    assert "count of records: 120" in computed(text)
    assert f"sum={sum(n * 37 % 900 for n in range(120))}," in fact(text, "amount of")


def test_a_line_break_in_a_cell_that_is_not_quoted_leaves_no_facts():
    rows = "".join(f"{n}|{'a' + chr(10) * (n == 5)}b|{n}\n" for n in range(120))
    assert computed(short("id|note|amount\n" + rows, "How many, and what total amount?", 150)) == []


@pytest.fixture
def run(tmp_path):
    for n in range(100):
        folder = tmp_path / f"part{n:02}"
        folder.mkdir()
        (folder / "data").write_text("x\n" * (90_000 if n == 41 else n * 50))

    def run(command):
        return subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    return run


@pytest.mark.parametrize("command", ["du -s *", "du -sh *", "du -c */data", "wc -l */data", "ls -l */data"])
def test_a_command_that_prints_no_heading_loses_no_row(run, command):
    text = short(run(command), "How many are there, and which has the largest size or number?", 200)
    assert "count of records: 100" in computed(text)
    assert "part41" in fact(text, "max")


def test_folders_are_not_added_to_what_they_hold(run):
    text = short(run("du -a"), "What is the total size?", 200)
    assert "sum=" not in text
    assert fact(text, "max size")

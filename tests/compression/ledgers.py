"""Generates tables, and writes them as spreadsheets, databases and shells do in several locales."""

import csv
import io
import json
import pprint
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

from babel.dates import format_date
from babel.numbers import format_currency, format_decimal
from tabulate import tabulate

LOCALES = {
    "en_US": ("USD", "Total", "Subtotal"),
    "en_GB": ("GBP", "All", "Carried forward"),
    "de_DE": ("EUR", "Summe", "Zwischensumme"),
    "fr_FR": ("EUR", "Ensemble", "Sous-total"),
    "es_ES": ("EUR", "Suma", "Parcial"),
    "pt_BR": ("BRL", "Soma", "Parcial"),
    "nl_NL": ("EUR", "Totaal", "Subtotaal"),
    "en_IN": ("INR", "Overall", "Carried forward"),
    "ja_JP": ("JPY", "合計", "小計"),
    "ru_RU": ("RUB", "Итого", "Подытог"),
    "sv_SE": ("SEK", "Summa", "Delsumma"),
}
SYLLABLES = ["ka", "lo", "mi", "ra", "ven", "tu", "sol", "ne"]


@dataclass
class Ledger:
    """The `records` are the truth, and `rows` are how they are written, under a heading and with any totals."""

    records: list[dict]
    rows: list[list[str]]
    locale: str


def ledger(chance):
    locale = chance.choice(list(LOCALES))
    currency, total_label, subtotal_label = LOCALES[locale]
    places = chance.choice([0, 0, 2, 2, 3])
    style = chance.choice(["plain", "grouped", "grouped", "money"])
    if style == "money":
        places = min(places, 2)
    least, most = chance.choice([(0, 99), (1, 900), (100, 5000), (1000, 900_000), (-3000, 9000), (0, 10**8)])
    date_style = chance.choice(["iso", "short", "medium", "long"])
    has_currencies = style != "money" and chance.random() < 0.2
    is_narrow = not has_currencies and chance.random() < 0.2
    has_ids = chance.random() < 0.5

    def amount_text(amount):
        fraction = "." + "0" * places if places else ""
        if style == "money":
            pattern = chance_pattern.replace(".00", fraction)
            return format_currency(amount, currency, pattern, locale, currency_digits=False)
        return format_decimal(amount, ("#,##0" if style == "grouped" else "0") + fraction, locale)

    def day_text(day):
        return day.isoformat() if date_style == "iso" else format_date(day, date_style, locale)

    chance_pattern = chance.choice(["¤#,##0.00", "#,##0.00 ¤", "¤¤ #,##0.00", "¤#,##0.00;(¤#,##0.00)"])
    names = [first + second + third for first in SYLLABLES for second in SYLLABLES for third in SYLLABLES]
    records = [
        {
            "name": f"R{number:03}" if has_ids else name.title(),
            "state": chance.choice(["open", "open", "paid"]),
            "day": date(2023, 1, 1) + timedelta(chance.randrange(700)),
            "ccy": chance.choice(["EUR", "JPY"]),
            "amount": Decimal(chance.randint(least * 10**places, most * 10**places)).scaleb(-places),
        }
        for number, name in enumerate(chance.sample(names, chance.randint(60, 110)))
    ]
    columns = ["name", "amount"] if is_narrow else ["name", "state", "day", *["ccy"] * has_currencies, "amount"]
    records = [{name: record[name] for name in columns} for record in records]
    writers = {"day": day_text, "amount": amount_text}
    rows = [[writers.get(name, str)(value) for name, value in record.items()] for record in records]

    def summary(label, summed):
        return [label, *[""] * (len(columns) - 2), amount_text(sum(record["amount"] for record in summed))]

    totals = "none" if has_currencies else chance.choice(["none", "last", "last", "first", "groups", "groups and last"])
    if "groups" in totals:
        starts = range(0, len(rows), 17)
        rows = [row for at in starts for row in [*rows[at : at + 17], summary(subtotal_label, records[at : at + 17])]]
    if "last" in totals:
        rows.append(summary(total_label, records))
    if totals == "first":
        rows.insert(0, summary(total_label, records))
    return Ledger(records, [columns, *rows], locale)


def as_delimited(rows, delimiter, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def as_objects(rows):
    return [{name: cell or None for name, cell in zip(rows[0], row, strict=True)} for row in rows[1:]]


def printed(layout):
    return lambda rows: tabulate(rows[1:], rows[0], layout, disable_numparse=True)


def as_kubectl(rows):
    return printed("plain")([[name.upper() for name in rows[0]], *rows[1:]])


WRITERS = {
    "csv": lambda rows: as_delimited(rows, ","),
    "semicolons": lambda rows: "\ufeffReport\r\n\r\n" + as_delimited(rows, ";"),
    "quoted": lambda rows: as_delimited(rows, ",", quoting=csv.QUOTE_ALL),
    "unicode text": lambda rows: as_delimited(rows, "\t").encode("utf-16"),
    "json": lambda rows: json.dumps(as_objects(rows)),
    "repr": lambda rows: repr(as_objects(rows)),
    "pprint": lambda rows: pprint.pformat(as_objects(rows), sort_dicts=False),
    "kubectl": as_kubectl,
    **{layout: printed(layout) for layout in ["psql", "presto", "simple", "pipe", "grid", "rounded_outline", "html"]},
}

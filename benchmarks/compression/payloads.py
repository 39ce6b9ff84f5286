"""Seeded payloads of any size. No two records or lines are the same, since repeats would be cheap to compress."""

import json
import random
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

_CITIES = ["Lisbon", "Osaka", "Quito", "Tartu", "Perth", "Accra", "Bergen", "Cusco"]
_STATES = ["pending", "paid", "shipped", "cancelled"]
_WORDS = (
    "the of a to and in river mill market harbour council bridge winter grain school road built opened closed sold "
    "repaired crossed northern old small public first later after during by was with from its trade family island"
)


class Kind(NamedTuple):
    parts: Callable[[random.Random], Iterator[str]]
    frame: str
    between: str
    query: str

    def payload(self, size: int) -> str:
        parts, length = [], 0
        for part in self.parts(random.Random(0)):
            parts.append(part)
            if (length := length + len(part.encode()) + len(self.between)) >= size:
                break
        return self.frame.replace("…", self.between.join(parts))


def _orders(chance: random.Random) -> Iterator[dict[str, object]]:
    for number in count():
        yield {
            "id": f"ORD-{number:07}",
            "placed": f"2024-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}T{chance.randint(0, 23):02}:00:00Z",
            "status": chance.choice(_STATES),
            "city": chance.choice(_CITIES),
            "total": chance.randint(100, 10**6) / 100,
        }


def _json(chance: random.Random) -> Iterator[str]:
    for order in _orders(chance):
        items = [{"sku": f"S{chance.randint(0, 9999)}", "count": chance.randint(1, 9)} for _ in range(2)]
        yield json.dumps(order | {"items": items})


def _csv(chance: random.Random) -> Iterator[str]:
    return (",".join(map(str, order.values())) for order in _orders(chance))


def _xml(chance: random.Random) -> Iterator[str]:
    for order in _orders(chance):
        yield f"<order>{''.join(f'<{name}>{value}</{name}>' for name, value in order.items())}</order>"


def _log(chance: random.Random) -> Iterator[str]:
    for order in _orders(chance):
        level, outcome = ("ERROR", "failed: gateway timed out") if chance.random() < 0.01 else ("INFO", order["status"])
        yield f"{order['placed']} {level} [{order['city']}] order {order['id']} {outcome} in {order['total']} ms"


def _prose(chance: random.Random) -> Iterator[str]:
    words = _WORDS.split()
    while True:
        yield " ".join(" ".join(chance.choices(words, k=chance.randint(8, 25))).capitalize() + "." for _ in range(5))


def _html(chance: random.Random) -> Iterator[str]:
    return (f'<div class="text"><p>{text.replace("mill", "<b>mill</b>")}</p></div>' for text in _prose(chance))


def _code(chance: random.Random) -> Iterator[str]:
    for number, text in enumerate(_prose(chance)):
        first, second = chance.sample(_WORDS.split()[6:20], 2)
        body = f"    if {first}.size > {number}:\n        return load({first}, {second})\n    return {second}"
        yield f'def {first}_{number}({first}, {second}):\n    """{text.partition(".")[0]}."""\n{body}'


def _yaml(chance: random.Random) -> Iterator[str]:
    return ("- " + "\n  ".join(f"{name}: {value}" for name, value in order.items()) for order in _orders(chance))


_DEAREST = "Which cancelled order from Tartu was the most expensive?"
KINDS = {
    "JSON": Kind(_json, '{"orders":[…]}', ",", _DEAREST),
    "CSV": Kind(_csv, "id,placed,status,city,total\n…", "\n", _DEAREST),
    "XML": Kind(_xml, "<orders>…</orders>", "\n", _DEAREST),
    "log": Kind(_log, "…", "\n", "Why did order ORD-0000380 fail?"),
    "code": Kind(_code, "…", "\n\n\n", "Where is the harbour bridge loaded?"),
    "YAML": Kind(_yaml, "orders:\n…", "\n", "What is the status of order ORD-0000380?"),
    "prose": Kind(_prose, "…", "\n\n", "When was the harbour bridge repaired?"),
    "HTML": Kind(_html, "<html><body>…</body></html>", "\n", "When was the harbour bridge repaired?"),
}

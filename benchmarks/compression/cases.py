"""Questions about payloads, and whether a compressed text still answers them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.compression.sources import build_payload
from ctxwire.counting import TokenCounter


@dataclass(frozen=True)
class Case:
    id: str
    kind: str
    payload: str
    content_type: str | None
    query: str
    budget: int
    must_contain: list[str]
    or_regex: str | None = None

    def is_answered_by(self, text: str) -> bool:
        return all(fact in text for fact in self.must_contain) or bool(self.or_regex and re.search(self.or_regex, text))


def read_cases(folder: Path) -> list[Case]:
    lines = (folder / "cases.jsonl").read_text(encoding="utf-8-sig").splitlines()
    return [_case(json.loads(line), folder) for line in lines if line.strip()]


def build_cases(questions: Path, cache: Path) -> list[Case]:
    """Returns cases whose payloads are made from public releases. Each has a tenth of its tokens for a budget."""
    cases = []
    for line in questions.read_text(encoding="utf-8").splitlines():
        fields = json.loads(line)
        payload = build_payload(fields["source"], cache)
        budget = TokenCounter().text(payload) // 10
        cases.append(Case(fields["id"], fields["kind"], payload, None, fields["query"], budget, fields["must_contain"]))
    return cases


def _case(fields: dict[str, Any], folder: Path) -> Case:
    return Case(
        fields["id"],
        fields["kind"],
        (folder / fields["payload_file"]).read_bytes().decode(),
        fields.get("content_type"),
        fields["query"],
        fields["budget_tokens"],
        fields["must_contain"],
        fields.get("or_regex"),
    )

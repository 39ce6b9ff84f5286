"""Reads a page's query, and opens the conversation that it names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from starlette.requests import Request
from starlette.responses import Response

from ctxwire.errors import InvalidInput
from ctxwire.inspector import lookup
from ctxwire.inspector.calls import Call, OnRecord, calls_on_record
from ctxwire.inspector.comparisons import NotOnRecord, Replayer
from ctxwire.inspector.markup import ADDRESS_PARAMETERS, render
from ctxwire.inspector.rows import Rows
from ctxwire.model.identity import DEFAULT_TENANT, Address

# Such a number is exact also as a double, which is how Redis's scripts read it.
_MOST_DIGITS = 15


@dataclass(frozen=True, slots=True)
class Opened:
    """The conversation that a request names."""

    request: Request
    rows: Rows
    on_record: OnRecord

    @classmethod
    async def of(cls, request: Request) -> Self:
        tenant, user, app, scenario, conversation = filter_in(request)
        address = Address(tenant or DEFAULT_TENANT, user or "", app, scenario, conversation or "")
        log = lookup.log_of(request.app.state.store, address)
        rows = Rows(log, await log.existing_head(fields=None))
        return cls(request, rows, await calls_on_record(rows))

    @property
    def calls(self) -> list[Call]:
        return self.on_record.calls

    def call(self) -> Call:
        wanted = self.request.query_params.get("call")
        for one in self.calls:
            if one.snapshot.id == wanted:
                return one
        raise NotOnRecord("That model call is not on record. Only a conversation's last prompts are.")

    def call_if_named(self) -> Call | None:
        return self.call() if self.request.query_params.get("call") else None

    async def replayer(self, call: Call) -> Replayer:
        return await Replayer.of(self.request.app.state.store, self.rows.log, call)

    def render(self, template: str, values: Mapping[str, object]) -> Response:
        address = self.rows.log.address
        shared = {"address": address, "calls": self.calls}
        return render(template, {**shared, **values})


def filter_in(request: Request) -> lookup.Filter:
    return lookup.Filter(*(request.query_params.get(name) or None for name in ADDRESS_PARAMETERS))


def search_in(request: Request) -> str:
    return request.query_params.get("q", "").strip()


def number_in(request: Request, name: str) -> int | None:
    text = request.query_params.get(name)
    if not text:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) <= _MOST_DIGITS):
        raise InvalidInput(f"{name} must be a whole number, not {text!r:.40}.")
    return int(text)

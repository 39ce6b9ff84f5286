"""What a caller asks of a prompt."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ctxwire.assembly.policies.base import Policy
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.prompt import Budget
from ctxwire.counting import Encoding
from ctxwire.errors import InvalidInput
from ctxwire.model.header import Document, documents_by_id
from ctxwire.model.messages import as_dict
from ctxwire.model.values import check_count, check_text, from_json, to_json


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    budget: int | Budget
    query: str | None
    system: str | None
    tools: Sequence[Mapping[str, Any]]
    documents: Sequence[Document]
    profile: bool
    policy: str | Policy | Plan | None
    model: str | None
    encoding: Encoding | None

    def __post_init__(self) -> None:
        if not isinstance(self.budget, Budget):
            check_count("budget", self.budget)
        check_text("system", self.system or "")
        check_text("query", self.query or "")
        check_text("model", self.model or "")
        if self.encoding is not None and not hasattr(self.encoding, "encode_ordinary"):
            raise InvalidInput("encoding must have encode_ordinary(), as tiktoken.get_encoding(name) has.")

    @classmethod
    def of(cls, tools: Iterable[Mapping[str, Any]] | None, documents: Iterable[Document] | None, **rest: Any) -> Self:
        for name, given in ("tools", tools), ("documents", documents):
            if not isinstance(given, Iterable | None):
                raise InvalidInput(f"{name} must be a list, not {type(given).__name__}.")
        definitions = from_json(to_json([as_dict("A tool definition", tool) for tool in tools])) if tools else []
        return cls(tools=definitions, documents=list(documents_by_id(documents or ()).values()), **rest)

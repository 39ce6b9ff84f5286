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
    """The arguments of `Conversation.assemble`. Raises InvalidInput if one has the wrong type or range."""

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
        """Makes a request from tools and documents as a caller gave them. `rest` has the other fields."""
        _check_iterable("tools", tools)
        _check_iterable("documents", documents)
        definitions = [as_dict("A tool definition", tool) for tool in tools or ()]
        if definitions:
            # The round trip refuses what is not JSON, and makes a copy that the caller cannot change.
            definitions = from_json(to_json(definitions))
        by_id = documents_by_id(documents or ())
        return cls(tools=definitions, documents=list(by_id.values()), **rest)


def _check_iterable(name: str, given: object) -> None:
    if not isinstance(given, Iterable | None):
        raise InvalidInput(f"{name} must be a list, not {type(given).__name__}.")

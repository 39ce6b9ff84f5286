"""What a caller asks of a prompt."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ctxwire.assembly.policies.base import Policy
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.prompt import NOTHING_WITHHELD, Budget, Without
from ctxwire.assembly.result import Overhead
from ctxwire.counting import Encoding, TokenCounter
from ctxwire.errors import InvalidInput
from ctxwire.formats.answers.objects import dump
from ctxwire.formats.given import check_system
from ctxwire.formats.neutral import Body
from ctxwire.model.header import Document, documents_by_id
from ctxwire.model.values import check_count, check_text, from_json, to_json


@dataclass(slots=True, kw_only=True)
class Request:
    """The arguments of `Conversation.assemble`. Raises InvalidInput if one has the wrong type or range."""

    budget: int | Budget
    query: str | None
    system: str | list[Body] | None
    tools: Sequence[Mapping[str, Any]]
    documents: Sequence[Document]
    profile: bool
    policy: str | Policy | Plan | None
    model: str | None
    encoding: Encoding | None
    without: Without = NOTHING_WITHHELD
    memory: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.budget, Budget):
            check_count("budget", self.budget)
        check_text("query", self.query or "")
        check_text("model", self.model or "")
        if not isinstance(self.without, Without):
            raise InvalidInput(f"without must be a Without, not {type(self.without).__name__}.")
        if self.encoding is not None and not hasattr(self.encoding, "encode_ordinary"):
            raise InvalidInput("encoding must have encode_ordinary(), as tiktoken.get_encoding(name) has.")

    @property
    def tools_text(self) -> str:
        return to_json(self.tools, checked=False).decode() if self.tools else ""

    def divide_budget(self, counter: TokenCounter) -> tuple[int, Overhead]:
        """Returns the whole budget, and what of it the messages cannot use."""
        if isinstance(self.budget, Budget):
            return self.budget.window, Overhead(counter.tools(self.tools), self.budget.reserve)
        return self.budget, Overhead(tools=0, reserve=0)

    @classmethod
    def of(
        cls,
        system: object,
        tools: Iterable[Mapping[str, Any]] | None,
        documents: Iterable[Document] | None,
        **rest: Any,
    ) -> Self:
        """Makes a request from arguments as a caller gave them. `rest` has the fields that need no copy."""
        _check_iterable("tools", tools)
        _check_iterable("documents", documents)
        definitions = [dump("A tool definition", tool) for tool in tools or ()]
        if definitions:
            # The round trip refuses what is not JSON, and makes a copy that the caller cannot change.
            definitions = from_json(to_json(definitions))
        distinct = list(documents_by_id(documents).values()) if documents else []
        return cls(system=check_system(system), tools=definitions, documents=distinct, **rest)


def _check_iterable(name: str, given: object) -> None:
    if given is not None and not isinstance(given, Iterable):
        raise InvalidInput(f"{name} must be a list, not {type(given).__name__}.")

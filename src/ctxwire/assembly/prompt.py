"""What assembly is given and what it returns."""

import hashlib
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Literal, cast

from ctxwire.errors import InvalidInput
from ctxwire.formats.anthropic.renderer import AnthropicRequest
from ctxwire.formats.chat.types import PromptMessage
from ctxwire.formats.rendering import Rendering
from ctxwire.formats.responses.renderer import ResponsesRequest
from ctxwire.model.values import check_count, dicts_to_json

Reason = Literal[
    "system", "turn", "window", "pinned", "referred", "lasting", "recalled", "spare", "summarised", "low value",
    "no room", "superseded", "stray", "unfinished", "withheld",
]  # fmt: skip
KEPT: tuple[Reason, ...] = ("system", "turn", "window", "pinned", "referred", "lasting", "recalled", "spare")


@dataclass(frozen=True, slots=True)
class Budget:
    """A budget that must hold a prompt's messages, its tools and the model's reply.

    Args:
        window: The model's context window, in tokens.
        reserve: The tokens to leave for the reply.

    Raises:
        InvalidInput: One is not a whole number of tokens, or the reserve leaves nothing of the window.
    """

    window: int
    reserve: int = 1024

    def __post_init__(self) -> None:
        check_count("window", self.window)
        check_count("reserve", self.reserve)
        if self.reserve >= self.window:
            raise InvalidInput(f"A reserve of {self.reserve} leaves nothing of a window of {self.window}.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Without:
    """What to keep out of a prompt, as after a provider has refused one. The log does not change.

    Attributes:
        reasoning: Messages up to this version have no reasoning, and no steps of a provider's own tools.
        attachments: Messages up to this version have a note in place of their attachments.
        calls: Tool calls up to this version, and their results, are told in words.
        messages: The first and the last version of each run of messages to leave out.
        frames: Whether to leave out state, documents, the summary and recalled messages.
        artifacts: Whether a shortened result keeps quiet about its artifact, for a model that cannot read one.
    """

    reasoning: int = 0
    attachments: int = 0
    calls: int = 0
    messages: Sequence[Sequence[int]] = ()
    frames: bool = False
    artifacts: bool = False


NOTHING_WITHHELD = Without()


# A prompt can have hundreds, and a frozen one takes three times as long to build.
@dataclass(slots=True, unsafe_hash=True)
class Decision:
    """What became of a run of messages in one prompt, and why.

    Attributes:
        first: The version of the run's first message.
        last: The version of its last.
        count: How many messages it has.
        kept: Whether they are in the prompt.
        reason: Why they are or are not, such as "window", "recalled" or "low value".
    """

    first: int
    last: int
    count: int
    kept: bool
    reason: Reason


@dataclass(frozen=True, slots=True)
class Remembered:
    """A message of another conversation that a prompt quotes.

    Attributes:
        conversation_id: The conversation that it is from.
        scenario_id: That conversation's scenario, if it has one.
        version: Its version there.
        start: Where the quotation begins in its text, which here is without any tool results.
        end: Where the quotation ends.
    """

    conversation_id: str
    scenario_id: str | None
    version: int
    start: int
    end: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """How a prompt was made. Two are equal if they differ only in `id`, `request_id` and `at`.

    Attributes:
        id: Its own id, by which `Conversation.replay` finds the prompt.
        request_id: The id of the request that it was made in, if there was one.
        at: The store's time when it was made.
        conversation_id: The conversation that it was made from.
        version: That conversation's version at the time.
        policy: The policy's name in the store, or else the name of its class.
        budget: The whole budget.
        limit: The part of the budget that is for the messages.
        tokens: The cost of each part: system, state, summary, window, recalled, retrieved, tools and reserve.
        correction: The part of the budget that is left unused, since the provider counts more tokens than ctxwire.
        demand: The budget that would have held everything. It is an estimate if it is well over.
        summarise_at: The demand at which a summary is prepared, or None if that trigger is off.
        trim_at: The demand above which the conversation is trimmed.
        truncated: Whether it was trimmed.
        decisions: What became of each run of messages, oldest first.
        compressed: The versions of the messages that were shortened.
        summary: The version of the summary that it has, if it has one.
        documents: The ids of the documents that it has.
        omitted_documents: The ids of those that were left out.
        expired_entities: The last 50 entities that were left out because they had ended.
        memory: Where each passage from the user's other conversations came from.
        hash: The prompt's `hash` when it was made.
    """

    id: str = field(compare=False)
    request_id: str | None = field(compare=False)
    at: datetime = field(compare=False)
    conversation_id: str
    version: int
    policy: str
    budget: int
    limit: int
    tokens: dict[str, int]
    correction: int
    demand: int
    summarise_at: int | None
    trim_at: int
    truncated: bool
    decisions: list[Decision]
    compressed: list[int]
    summary: int | None
    documents: list[str]
    omitted_documents: list[str]
    expired_entities: list[str]
    memory: list[Remembered]
    hash: str

    def to_dict(self) -> dict[str, Any]:
        """Returns its fields as a dict that is ready for JSON, with `at` in ISO 8601."""
        return asdict(self) | {"at": self.at.isoformat()}

    def decision(self, version: int) -> Decision | None:
        """Returns the decision on the message that has this `version`, or None if no run of messages spans it."""
        index = bisect_left(self.decisions, version, key=lambda decision: decision.last)
        if index < len(self.decisions) and self.decisions[index].first <= version:
            return self.decisions[index]
        return None


@dataclass(frozen=True, slots=True)
class Prompt:
    """What `Conversation.assemble` and `fit` return: messages that a provider accepts, within the budget.

    Attributes:
        tokens: What they cost.
        snapshot: How they were chosen, and what was left out.
    """

    rendering: Rendering
    tokens: int
    snapshot: Snapshot

    @property
    def messages(self) -> list[PromptMessage]:
        """The messages for `chat.completions.create(messages=…)`. They are copies, so you may change them.

        Raises:
            InvalidInput: The newest turn has an attachment that this API cannot take, such as a file at Anthropic.
        """
        if self.rendering.chat_fault:
            raise InvalidInput(self.rendering.chat_fault)
        return cast(list[PromptMessage], self.rendering.chat)

    @property
    def hash(self) -> str:
        """The first 128 bits of the SHA-256 of the messages as they are now, in hexadecimal."""
        return hash_of(self.rendering.chat)

    def to_anthropic(self) -> AnthropicRequest:
        """Returns `messages`, and `system` if there is one, as keyword arguments for Anthropic's `messages.create`.

        It follows any changes that you have made to this prompt's `messages`.

        Raises:
            InvalidInput: The prompt is empty, or its newest turn has what Anthropic cannot take, such as audio.
        """
        return self.rendering.anthropic()

    def to_responses(self) -> ResponsesRequest:
        """Returns `input` as a keyword argument for OpenAI's `responses.create`.

        It follows any changes that you have made to this prompt's `messages`.

        Raises:
            InvalidInput: The prompt is empty, or its newest turn has what Responses cannot take, such as audio.
        """
        return self.rendering.responses()


def hash_of(messages: Sequence[Mapping[str, Any]]) -> str:
    return hashlib.sha256(dicts_to_json(messages)).hexdigest()[:32]

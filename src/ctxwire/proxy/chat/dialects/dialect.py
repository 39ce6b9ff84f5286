"""What the pipeline needs to know of an API, and the values that pass between the two."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ctxwire.assembly.prompt import Prompt
from ctxwire.errors import InvalidInput
from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.neutral import Body, Format
from ctxwire.formats.tool_calls import READ_ARTIFACT
from ctxwire.model import limits
from ctxwire.model.header import Settings
from ctxwire.model.values import check_count, check_name
from ctxwire.proxy.config import Model
from ctxwire.redaction.aliases import Aliases

# Reading JSON of another shape than was expected raises one of these.
SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
_TYPE_NAMES = {list: "a list", dict: "an object", bool: "true or false", str: "text"}


@dataclass(slots=True)
class Question:
    """A client's request, with its messages in the form that a conversation stores."""

    # The system and developer messages that are not history.
    instructions: list[Body]
    messages: list[Body]
    # All other fields of the body. Only dialects read them.
    options: Body
    # What a request of Responses continues: a response, or a conversation.
    previous_id: str | None = None
    conversation_id: str | None = None
    # It is false for a side call.
    stores: bool = True
    # The messages may repeat stored ones, and the client may have said that they are all.
    may_repeat: bool = False
    is_whole: bool = False
    # The client wants its conversation kept out of memory.
    is_private: bool = False
    # The answer goes on without the client.
    in_background: bool = False

    @property
    def is_streamed(self) -> bool:
        return bool(self.options.get("stream"))


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """All that the model will be sent, except for the prompt."""

    options: Body
    # The options that the gateway adds, such as the pinned settings. It gives up those that the model refuses.
    defaults: Body
    # The most tokens that the reply may have, if the request says.
    reply_limit: int | None
    # The tools and schemas, which take room in the window beside the prompt.
    definitions: list[Any]

    @property
    def fields(self) -> Body:
        return self.options | self.defaults

    @property
    def model(self) -> str | None:
        return self.fields.get("model")

    @property
    def can_read_artifacts(self) -> bool:
        """Only a client that has defined the tool can answer its calls."""
        tools = [each.get("function") or each for each in self.definitions if isinstance(each, dict)]
        return any(isinstance(tool, dict) and tool.get("name") == READ_ARTIFACT for tool in tools)


@dataclass(frozen=True, slots=True)
class SpanNames:
    """Maps an API's fields to the names of OpenTelemetry's GenAI conventions. A dot leads into a nested field."""

    provider: str
    options: Mapping[str, str]
    usage: Mapping[str, str]


class Reading(NamedTuple):
    """What one event of a model's stream says."""

    # The object that has the answer's id, model and time, if the event has one.
    label: Body | None = None
    # It is for the draft of the answer.
    is_of_answer: bool = True
    is_last: bool = False
    # It comes before the model has begun, so a refusal may still follow.
    is_preamble: bool = False
    error: Body | None = None
    # The words that it adds, for a client of another API.
    reasoning: str = ""
    text: str = ""


class Writer(Protocol):
    """Writes one answer for the client, with real values in the place of their aliases.

    What is `passed` came in the client's own API. The other methods write an answer that is stored, or of another API.
    """

    def passed_whole(self, body: bytes, whole: Body) -> bytes:
        """`whole` is the body as JSON."""

    def passed_event(self, sent: bytes, event: Body) -> bytes:
        """Returns what the client gets of it now. `event` is its data."""

    def whole(self, answer: Answer) -> Body: ...

    def words(self, reading: Reading) -> bytes:
        """Returns the events for the words of another API's event."""

    def rest(self, answer: Answer) -> bytes:
        """Returns the events for all of the answer that `words` has not written."""

    def stopped(self, answer: Answer) -> bytes:
        """Returns the events that close an answer where it was stopped. It may have no bodies."""

    def end(self) -> bytes:
        """Returns what ends a stream whose answer is stored."""

    def failure(self, error: Body) -> bytes:
        """Returns what ends a stream that has failed. `error` has a `message`."""

    def record(self, answer: Answer) -> Body | None:
        """Returns what must be stored for the client to fetch the answer later, if its API has a way to."""


class Dialect(Protocol):
    """One API, as a client speaks it and as a model does."""

    format: Format
    # Where it is served, below the gateway's /v1/ and below the model's base URL.
    path: str
    span_names: SpanNames
    # Its models may refuse a request after they have begun a stream.
    refuses_in_streams: bool

    def needs_history(self, body: Body) -> bool:
        """Says whether a request asks for stored history by itself, with no header."""

    def parse_question(self, body: Body) -> Question:
        """Reads a client's request. Raises InvalidInput if a field that the gateway needs has the wrong form."""

    def writer(self, question: Question, aliases: Aliases | None, response_id: str) -> Writer: ...

    def model_request(self, options: Body, pinned: Settings | None, model: Model) -> ModelRequest:
        """Fills what the options omit from the pinned settings."""

    def mended_defaults(self, defaults: Body, refusal: bytes) -> Body | None:
        """Returns the defaults to try next if the model refused one of them, and None if it did not."""

    def render_prompt(self, prompt: Prompt) -> Mapping[str, Any]:
        """Returns the fields of a request that hold the prompt."""

    def read_whole(self, whole: Body) -> Answer:
        """Reads a model's response that was not streamed. Raises one of SHAPE_ERRORS if it is malformed."""

    def read_event(self, sent: bytes, event: Body) -> Reading:
        """Raises one of SHAPE_ERRORS if it is malformed."""


def check_options(options: Body, types: Mapping[str, type], *reply_limits: str) -> None:
    """Checks the options that the gateway reads. The model judges the others."""
    for name, expected in {"stream": bool, "tools": list, **types}.items():
        if options.get(name) is not None and not isinstance(options[name], expected):
            raise InvalidInput(f"{name} must be {_TYPE_NAMES[expected]}.")
    for name in reply_limits:
        if is_limit(options.get(name)):
            check_count(name, options[name])
    if options.get("model") is not None:
        check_name("model", options["model"])


def is_limit(value: object) -> bool:
    # llama.cpp and LM Studio take -1 for "no limit".
    return bool(value) and value != -1


def listed_messages(body: Body) -> list[object]:
    given = body.get("messages")
    if not isinstance(given, list) or not given:
        raise InvalidInput('The body needs "messages", a list of at least one message.')
    limits.check_limit("The request", len(given), "messages", limits.CONVERSATION_ENTRIES)
    return given


def without(body: Body, *names: str) -> Body:
    return {name: value for name, value in body.items() if name not in names}


def pinned_options(pinned: Settings | None) -> Body:
    return {name: getattr(pinned, name) for name in ("model", "temperature", "top_p", "max_tokens")} if pinned else {}


def without_refused(defaults: Body, refusal: bytes) -> Body | None:
    """Returns the defaults but for the sampling options that a refusal names, or None if it names none."""
    refused = [name for name in ("temperature", "top_p") if name in defaults and name.encode() in refusal]
    return without(defaults, *refused) if refused else None


def error_in(event: Body) -> Body:
    """Returns the error that an event has, or is."""
    error = event.get("error") or without(event, "type", "sequence_number")
    return error if isinstance(error, dict) else {"message": str(error)}

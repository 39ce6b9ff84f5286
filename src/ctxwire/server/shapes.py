"""What the operations take, as pydantic models, and give, as typed dicts.

The OpenAPI document is made from these, with their names and docstrings.
"""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema
from typing_extensions import TypedDict

from ctxwire.conversation.live.events import EVENT_ID
from ctxwire.conversation.tools.result_parts import LEAST_TRANSIENT_BUDGET
from ctxwire.formats.neutral import Format
from ctxwire.model.header import DocumentKind, Status
from ctxwire.model.limits import MOST_LABELS, WRITE_ENTRIES
from ctxwire.model.messages import ResultStatus

# Many languages read a JSON number as a double, which cannot hold every integer from here on.
_INTEGER_BOUND = 2**53
# The seconds that one request may wait. Proxies tend to cut off a request that is silent for longer.
_LONGEST_WAIT = 60
# No tool runs for this many seconds, so a larger duration is a mistake.
_LONGEST_DURATION = 10**9

_TEXT = {"type": "string"}
_NULL = {"type": "null"}


def _object_schema(*required: str, **properties: object) -> dict[str, object]:
    return {"type": "object", "required": list(required), "properties": properties}


def _message_schema(roles: list[str], *required: str, **properties: object) -> dict[str, object]:
    usual = {"role": {"enum": roles}, "content": _CONTENT, "tool_calls": _NULL}
    return _object_schema("role", *required, **(usual | properties))


def _int_if_whole(number: object) -> object:
    """Turns 2.0 into 2, since to JSON Schema and to many languages it is an integer."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


_PARTS = [
    _object_schema("type", "text", type={"const": "text"}, text=_TEXT),
    _object_schema("type", type=_TEXT | {"not": {"const": "text"}}),
]
_CONTENT = {"anyOf": [_TEXT, {"type": "array", "items": {"anyOf": _PARTS}}]}
_MAYBE_CONTENT = {"anyOf": [_CONTENT, _NULL]}
_CALLS = {"type": ["array", "null"], "items": _object_schema("id", id=_TEXT)}
# This only describes a message. check_shape() checks it, so keep the two alike.
_MESSAGE = {
    "description": "Of Chat Completions, Responses or Anthropic. A part or an item of an unknown type is refused.",
    "anyOf": [
        _message_schema(["system", "developer", "user"], "content"),
        _message_schema(["assistant"], content=_MAYBE_CONTENT, tool_calls=_CALLS),
        _message_schema(["tool"], "content", "tool_call_id", tool_call_id=_TEXT),
        _message_schema(["function"], content=_MAYBE_CONTENT),
        # An item of Responses, and a whole chat completion or response.
        _object_schema("type", type=_TEXT, role=_NULL),
        _object_schema("choices", choices={"type": "array"}),
        _object_schema("output", output={"type": "array"}),
    ],
}
# A result has `result` or `result_base64`, and never both.
_ONE_PAYLOAD: dict[str, Any] = {
    "not": _object_schema("result", "result_base64", result={"not": _NULL}, result_base64=_TEXT),
}

Json = dict[str, Any]
ChatMessage = Annotated[Json, WithJsonSchema(_MESSAGE)]
TextBlock = Annotated[Json, WithJsonSchema(_PARTS[0])]
Name = Annotated[str, Field(min_length=1, max_length=256)]
_WHOLE = BeforeValidator(_int_if_whole)
# Give its defaults with Field(). Early releases of pydantic 2.11 pass a plain one on to the other fields of this type.
Count = Annotated[int, Field(ge=0, lt=_INTEGER_BOUND), _WHOLE]
Wait = Annotated[float, Field(ge=0, le=_LONGEST_WAIT, description="Seconds.")]
CallRef = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,14}\.[A-Za-z0-9_-]+\.[0-9]{1,6}$", description="A call's ref.")]
EventId = Annotated[str, Field(pattern=f"^{EVENT_ID}$")]
Base64 = Annotated[str, Field(pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$")]


class Asked(BaseModel):
    # The base of every request, and itself the request with no arguments.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Append(Asked):
    messages: list[ChatMessage] = Field(min_length=1, max_length=WRITE_ENTRIES)
    metadata: Json | None = Field(None, description="Goes on each message, and is never sent to the model.")
    expect_version: Count | None = None
    rewind_to: Count | None = Field(None, description="First hides the messages after this version.")


class Range(Asked):
    last: Count | None = None
    after: Count = Field(0)
    before: Count | None = None


class Version(Asked):
    version: Count = Field(description="That of a question, or of one of its answers.")


class Title(Asked):
    title: Name | None = None


class Labels(Asked):
    add: list[Name] = Field([], max_length=MOST_LABELS)
    remove: list[Name] = []


class Piece(Asked):
    """Over HTTP, each is one line of the body."""

    chunk: str | Json = Field(description="Text, or a stream event of Chat Completions, Responses or Anthropic.")
    metadata: Json | None = Field(None, description="Goes on the message. Only the first piece's is read.")


class Follow(Asked):
    after: EventId | None = Field(None, description="An event's id, or a version. The header Last-Event-ID wins.")
    until_idle: bool = Field(False, description="Ends with the turn and the answer that are under way.")


class Document(Asked):
    id: Name
    text: str
    metadata: Json = {}
    kind: DocumentKind = "knowledge"


class Assemble(Asked):
    budget: Count = Field(description="The limit for the messages. With a reserve, the model's whole window.")
    reserve: Count | None = Field(None, description="For the reply. With it, the tools count too.")
    query: str | None = None
    system: str | list[TextBlock] | None = None
    tools: list[Json] = []
    documents: list[Document] = []
    model: Name | None = None
    format: Format = Field("chat", description="The API that the messages are for.")


class SetState(Asked):
    name: Name
    value: Any = Field(description="Null deletes the field.")
    short_lived: bool = False


class AddDocuments(Asked):
    documents: list[Document]


class DocumentId(Asked):
    id: Name


class Result(Asked):
    model_config = ConfigDict(json_schema_extra=_ONE_PAYLOAD)

    call: CallRef
    result: Any = Field(None, description="Text, or any JSON value.")
    result_base64: Base64 | None = Field(None, description="Bytes, in place of result.")
    status: ResultStatus = "success"
    duration: Annotated[float, Field(ge=0, le=_LONGEST_DURATION)] | None = None
    content_type: Name | None = None
    transient: bool = False
    transient_budget: Annotated[int, Field(ge=LEAST_TRANSIENT_BUDGET, lt=_INTEGER_BOUND), _WHOLE] = 1000
    metadata: Json | None = None


class Patience(Asked):
    wait: Wait = 0


class ReadArtifact(Asked):
    id: Name
    query: str | None = Field(None, description="Asks for what it has on this, in place of the whole.")
    budget: Count = Field(1000)


class TakeTurn(Patience):
    take_over: bool = False


class Nothing(TypedDict):
    pass


class Call(TypedDict):
    ref: str
    id: str
    name: str | None
    arguments: str | None
    sequence: int
    status: Literal["open", "success", "error"]
    artifact_id: str | None


class Appended(TypedDict):
    version: int
    replayed: bool
    tool_calls: list[Call]


class Entry(TypedDict):
    id: str
    version: int
    at: str
    tokens: int
    format: Format
    metadata: Json
    service: str | None
    actor_id: str | None
    request_id: str | None


class Messages(TypedDict):
    """`entries` describes `messages`, one for one."""

    messages: list[Json]
    entries: list[Entry]


class Replied(TypedDict):
    """`stored` is null if nothing was said."""

    stopped: bool
    stored: Appended | None


class Stopped(TypedDict):
    """It says whether a turn or an answer was under way."""

    stopped: bool


class Event(TypedDict):
    """Only the kind "message" has `message` and `entry`."""

    id: str
    kind: Literal["chunk", "message", "discard", "rewind"]
    version: int
    text: str
    message: NotRequired[Json]
    entry: NotRequired[Entry]


class Prompt(TypedDict):
    """For Responses, `messages` is the `input`. Only Anthropic's has a `system`."""

    messages: list[Json]
    system: NotRequired[str | list[Json]]
    tokens: int
    snapshot: Json


class Overview(TypedDict):
    conversation_id: str
    title: str
    labels: list[str]
    version: int
    status: Status
    turn_count: int
    tokens_used: int
    settings: Json | None


class State(TypedDict):
    state: Json


class Documents(TypedDict):
    documents: list[Document]


class Changed(TypedDict):
    ids: list[str]


class Calls(TypedDict):
    tool_calls: list[Call]


class Published(TypedDict):
    id: str


class Artifact(TypedDict):
    text: NotRequired[str]
    content_base64: NotRequired[str]


class Turn(TypedDict):
    """Send `turn` as X-AI-Context-Turn, and renew it well within `lease` seconds."""

    turn: str
    lease: float


class Problem(TypedDict):
    """An error, in the form of RFC 9457."""

    type: NotRequired[str]
    title: str
    detail: str
    status: int
    needed: NotRequired[int]

"""What the operations take and give. The OpenAPI document is made from these."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema
from typing_extensions import TypedDict

from ctxwire.conversation.tools.result_parts import LEAST_TRANSIENT_BUDGET
from ctxwire.model.header import DocumentKind, Status
from ctxwire.model.limits import WRITE_ENTRIES
from ctxwire.model.messages import ResultStatus

_TEXT, _NULL = {"type": "string"}, {"type": "null"}


def _object(*required: str, **properties: object) -> dict[str, object]:
    return {"type": "object", "required": list(required), "properties": properties}


def _message(roles: list[str], *required: str, **properties: object) -> dict[str, object]:
    return _object(
        "role", *required, **{"role": {"enum": roles}, "content": _CONTENT, "tool_calls": _NULL} | properties
    )


_PARTS = [
    _object("type", "text", type={"const": "text"}, text=_TEXT),
    _object("type", type=_TEXT | {"not": {"const": "text"}}),
]
_CONTENT = {"anyOf": [_TEXT, {"type": "array", "items": {"anyOf": _PARTS}}]}
_MAYBE_CONTENT = {"anyOf": [_CONTENT, _NULL]}
_CALLS = {"type": ["array", "null"], "items": _object("id", id=_TEXT)}
# What check_message() asks for, which is what checks it.
_MESSAGE = {
    "description": "In OpenAI's chat format. Other fields are kept as they came.",
    "anyOf": [
        _message(["system", "developer", "user"], "content"),
        _message(["assistant"], content=_MAYBE_CONTENT, tool_calls=_CALLS),
        _message(["tool"], "content", "tool_call_id", tool_call_id=_TEXT),
        _message(["function"], content=_MAYBE_CONTENT),
    ],
}
_ONE_PAYLOAD: dict[str, Any] = {
    "not": _object("result", "result_base64", result={"not": _NULL}, result_base64=_TEXT),
}

Json = dict[str, Any]
ChatMessage = Annotated[Json, WithJsonSchema(_MESSAGE)]
Name = Annotated[str, Field(min_length=1, max_length=256)]
# To JSON Schema, and to many languages, 2.0 is an integer.
_WHOLE = BeforeValidator(lambda number: int(number) if isinstance(number, float) and number.is_integer() else number)
# Give its defaults with Field(). Early releases of pydantic 2.11 pass a plain one on to the other fields of this type.
Count = Annotated[int, Field(ge=0, lt=2**53), _WHOLE]
Wait = Annotated[float, Field(ge=0, le=60, description="Seconds.")]
CallRef = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,14}\.[A-Za-z0-9_-]+\.[0-9]{1,6}$", description="A call's ref.")]
Base64 = Annotated[str, Field(pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$")]


class Asked(BaseModel):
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


class Document(Asked):
    id: Name
    text: str
    metadata: Json = {}
    kind: DocumentKind = "knowledge"


class Assemble(Asked):
    budget: Count = Field(description="The limit for the messages. With a reserve, the model's whole window.")
    reserve: Count | None = Field(None, description="For the reply. With it, the tools count too.")
    query: str | None = None
    system: str | None = None
    tools: list[Json] = []
    documents: list[Document] = []
    model: Name | None = None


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
    duration: Annotated[float, Field(ge=0, le=10**9)] | None = None
    content_type: Name | None = None
    transient: bool = False
    transient_budget: Annotated[int, Field(ge=LEAST_TRANSIENT_BUDGET, lt=2**53), _WHOLE] = 1000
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
    metadata: Json
    service: str | None
    actor_id: str | None
    request_id: str | None


class Messages(TypedDict):
    """`entries` describes `messages`, one for one."""

    messages: list[Json]
    entries: list[Entry]


class Prompt(TypedDict):
    messages: list[Json]
    tokens: int
    snapshot: Json


class Overview(TypedDict):
    conversation_id: str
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
    """RFC 9457."""

    type: NotRequired[str]
    title: str
    detail: str
    status: int
    needed: NotRequired[int]

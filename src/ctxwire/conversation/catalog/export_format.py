"""The form of a line of an export, as an import checks it."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Base64Bytes, BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from ctxwire.errors import InvalidInput
from ctxwire.formats.neutral import Format
from ctxwire.model.limits import WRITE_ID_LENGTH

_Fingerprint = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{22}$")]
# Within what every reader can turn back into a date, in any time zone.
_Time = Annotated[AwareDatetime, Field(gt=datetime(2, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))]


class _Binary(BaseModel):
    base64: Base64Bytes


class _Answered(BaseModel):
    after: int
    digest: str
    model: str | None = None
    counted: PositiveInt | None = None
    reported: PositiveInt | None = None
    reported_model: str | None = None


class ExportedEntry(BaseModel):
    """The parts that readers rely on. Which others it needs depends on its kind."""

    model_config = ConfigDict(extra="allow")

    id: Annotated[str, Field(pattern=rf"^[A-Za-z0-9_-]{{{WRITE_ID_LENGTH}}}[0-9]+$")]
    kind: str
    actor: str | None = None
    service: str | None = None
    request: str | None = None
    at: AwareDatetime | None = None
    metadata: dict[str, Any] | None = None
    call: str | None = None
    duration: float | None = None
    content_type: str | None = None
    status: Literal["error"] | None = None
    transient: Literal[True] | None = None
    binary: _Binary | None = None
    format: Format = "chat"
    prompt: _Answered | None = None
    begins_answer: Literal[True] | None = None
    draft: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{12}$")] | None = None


class ExportedEntity(BaseModel):
    type: str
    value: str
    expires_at: _Time | None = None


class ExportedSummary(BaseModel):
    first: int
    last: int
    last_id: str
    text: str
    goal: str = ""
    confirmed: list[str] = []
    open: list[str] = []
    objects: list[str] = []


class ExportedWrite(BaseModel):
    stored_at: _Time
    key: _Fingerprint | None = None
    digest: _Fingerprint | None = None
    entries: Annotated[list[ExportedEntry], Field(min_length=1)]


class Line(BaseModel):
    format: Literal[1]
    tenant_id: str
    user_id: str
    app_id: str | None = None
    scenario_id: str | None = None
    conversation_id: str
    writes: Annotated[list[ExportedWrite], Field(min_length=1)]


def parse_line(text: str | bytes) -> Line:
    try:
        return Line.model_validate(json.loads(text))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the line"
        raise InvalidInput(f"This is not a conversation of a ctxwire export. At {place}: {problem['msg']}.") from None
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise InvalidInput(f"An export has one whole JSON object on each line, and this is not one: {cause}.") from None

"""The tool with which a model reads what compression left out."""

import bisect
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from ctxwire.conversation.log.log import Log
from ctxwire.conversation.runtime.threads import LARGE_TOKENS, run
from ctxwire.conversation.shrink.advisers import Advisers
from ctxwire.conversation.tools import artifacts
from ctxwire.counting import TokenCounter
from ctxwire.errors import ConversationNotFound, InvalidInput
from ctxwire.model.tools import READ_ARTIFACT
from ctxwire.model.values import check_count

# Any, so that a type checker accepts it for an SDK's own tool type.
ARTIFACT_TOOL: Any = {
    "type": "function",
    "function": {
        "name": READ_ARTIFACT,
        "description": (
            "Reads the original of a shortened tool result, whose last line names its artifact. "
            "Give a query to search it, or none to read it page by page."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "artifact_id": {"type": "string", "description": "The id after the word 'artifact'."},
                "query": {"type": "string", "description": "The ids, names or words to look for."},
                "offset": {"type": "integer", "description": "With no query: the character to start at."},
            },
            "required": ["artifact_id"],
        },
    },
}

# Enough for a note and some text.
_LEAST_BUDGET = 100
# Few tokens have more characters than this, so a page is looked for within a bounded stretch.
_CHARACTERS_PER_TOKEN = 8


class _Arguments(BaseModel):
    artifact_id: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9]{1,64}$")]
    query: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)] | None = None
    offset: Annotated[int, Field(ge=0, lt=2**53)] | None = None


async def answer(log: Log, advisers: Advisers, arguments: str | Mapping[str, Any] | None, budget: int) -> str:
    check_count("budget", budget)
    if budget < _LEAST_BUDGET:
        raise InvalidInput(f"budget must be at least {_LEAST_BUDGET} tokens, not {budget}.")
    try:
        asked = _parse(arguments)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = "They must be an object" if problem["type"] == "model_type" else problem["msg"]
        return f"[Wrong arguments. {''.join(f'{name}: ' for name in problem['loc'])}{cause}]"

    try:
        if asked.query:
            found = await artifacts.search(log, advisers, asked.artifact_id, asked.query, budget)
        elif isinstance(original := await artifacts.fetch(log, asked.artifact_id), str):
            found = await run(lambda: _page(original, asked.offset or 0, budget), in_thread=budget >= LARGE_TOKENS)
        else:
            # A search describes binary content, with its type.
            found = None if original is None else await artifacts.search(log, advisers, asked.artifact_id, "", budget)
    except ConversationNotFound:
        return "[The conversation has expired or was erased, and its artifacts with it. Call the original tool again.]"
    return f"[The artifact {asked.artifact_id} is unknown. Copy its id from the result.]" if found is None else found


def _parse(arguments: object) -> _Arguments:
    if isinstance(arguments, str):
        return _Arguments.model_validate_json(arguments)
    return _Arguments.model_validate(arguments)


def _page(text: str, start: int, budget: int) -> str:
    if start and start >= len(text):
        return f"[The offset {start} is past the end. The artifact has {len(text)} characters.]"
    counter = TokenCounter()

    def up_to(end: int) -> str:
        onward = f" Go on with offset {end}." if end < len(text) else ""
        return f"{text[start:end]}\n[Characters {start} to {end} of {len(text)}.{onward}]"

    ends = range(start + 1, min(start + budget * _CHARACTERS_PER_TOKEN, len(text)) + 1)
    if not start and len(ends) == len(text) and counter.text(text) <= budget:
        return text
    # The search ends just after a length that it has counted and found to fit.
    return up_to(start + bisect.bisect_right(ends, budget, key=lambda end: counter.text(up_to(end))))

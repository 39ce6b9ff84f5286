"""The tool with which a model reads what compression left out."""

import bisect
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from ctxwire.conversation.log.log import Log
from ctxwire.conversation.runtime.threads import LARGE_TOKENS, run
from ctxwire.conversation.shrink.advisers import Advisers
from ctxwire.conversation.tools import artifacts
from ctxwire.conversation.tools.arguments import LONGEST_QUERY, check_budget, describe_mistake, parse
from ctxwire.counting import TokenCounter
from ctxwire.errors import ConversationNotFound
from ctxwire.formats.neutral import Format
from ctxwire.formats.tool_calls import READ_ARTIFACT
from ctxwire.formats.tools import define_tool
from ctxwire.model.values import COUNT_LIMIT

_DESCRIPTION = (
    "Reads the original of a shortened tool result, whose last line names its artifact. "
    "Give a query to search it, or none to read it page by page."
)
_SCHEMA = {
    "type": "object",
    "properties": {
        "artifact_id": {"type": "string", "description": "The id after the word 'artifact'."},
        "query": {"type": "string", "description": "The ids, names or words to look for."},
        "offset": {"type": "integer", "description": "With no query: the character to start at."},
    },
    "required": ["artifact_id"],
}

# Few tokens have more characters than this, so a page's end is looked for within a bounded stretch.
_CHARACTERS_PER_TOKEN = 8


def artifact_tool(format: Format) -> Any:
    """Returns the definition of the tool `read_artifact`, for "chat", "responses" or "anthropic".

    Its type is Any, so that a type checker accepts it as an SDK's own tool type.
    """
    return define_tool(format, READ_ARTIFACT, _DESCRIPTION, _SCHEMA)


ARTIFACT_TOOL: Any = artifact_tool("chat")
"""The definition of the tool `read_artifact` for Chat Completions. `Conversation.run_artifact_tool` runs a call."""


class _Arguments(BaseModel):
    artifact_id: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9]{1,64}$")]
    query: Annotated[str, StringConstraints(strip_whitespace=True, max_length=LONGEST_QUERY)] | None = None
    offset: Annotated[int, Field(ge=0, lt=COUNT_LIMIT)] | None = None


async def answer(log: Log, advisers: Advisers, arguments: str | Mapping[str, Any] | None, budget: int) -> str:
    """Runs a model's call of the tool. The model's mistakes are answered in words, so that it can try again."""
    check_budget(budget)
    try:
        asked = parse(_Arguments, arguments)
    except ValidationError as error:
        return describe_mistake(error)

    try:
        text = await _read(log, advisers, asked, budget)
    except ConversationNotFound:
        return "[The conversation has expired or was erased, and its artifacts with it. Call the original tool again.]"
    if text is None:
        return f"[The artifact {asked.artifact_id} is unknown. Copy its id from the result.]"
    return text


async def _read(log: Log, advisers: Advisers, asked: _Arguments, budget: int) -> str | None:
    """Returns what the artifact has on the query, or else one page of it. Returns None if it is unknown."""
    if asked.query:
        return await artifacts.search(log, advisers, asked.artifact_id, asked.query, budget)
    original = await artifacts.fetch(log, asked.artifact_id)
    if original is None:
        return None
    if isinstance(original, bytes):
        # Binary content has no pages. A search describes it, with its type.
        return await artifacts.search(log, advisers, asked.artifact_id, "", budget)
    return await run(lambda: _page(original, asked.offset or 0, budget), in_thread=budget >= LARGE_TOKENS)


def _page(text: str, start: int, budget: int) -> str:
    """Returns as much of the text from `start` as fits the budget, with a note on how to go on."""
    if start > 0 and start >= len(text):
        return f"[The offset {start} is past the end. The artifact has {len(text)} characters.]"
    counter = TokenCounter()
    furthest_end = min(start + budget * _CHARACTERS_PER_TOKEN, len(text))
    if start == 0 and furthest_end == len(text) and counter.text(text) <= budget:
        return text

    def page_up_to(end: int) -> str:
        onward = f" Go on with offset {end}." if end < len(text) else ""
        return f"{text[start:end]}\n[Characters {start} to {end} of {len(text)}.{onward}]"

    # A longer text can have fewer tokens, but the search always ends on a length that it has found to fit.
    ends = range(start + 1, furthest_end + 1)
    length = bisect.bisect_right(ends, budget, key=lambda end: counter.text(page_up_to(end)))
    return page_up_to(start + length)

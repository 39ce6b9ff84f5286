"""The tool with which a model searches the earlier messages that its prompt has left out."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from ctxwire.assembly.budget.findings import find
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import retry_if_history_changed
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.prompts.timelines.loading import load_conversation
from ctxwire.conversation.prompts.timelines.units import with_units
from ctxwire.conversation.tools.arguments import LONGEST_QUERY, check_budget, describe_mistake, parse
from ctxwire.formats.neutral import Format
from ctxwire.formats.tool_calls import SEARCH_HISTORY
from ctxwire.formats.tools import define_tool

_DESCRIPTION = (
    "Searches the earlier messages of this conversation, also those that you cannot see, and quotes the best matches "
    "with their dates. Search once for each thing that you need."
)
_SCHEMA = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "The words, names or ids to look for, or a date like 2025-03-09."},
        "offset": {"type": "integer", "description": "How many matches to skip, to go on with a search."},
    },
    "required": ["query"],
}
_MOST_SKIPPED = 10_000


def history_tool(format: Format) -> Any:
    """Returns the definition of the tool `search_history`, for "chat", "responses" or "anthropic".

    Its type is Any, so that a type checker accepts it as an SDK's own tool type.
    """
    return define_tool(format, SEARCH_HISTORY, _DESCRIPTION, _SCHEMA)


HISTORY_TOOL: Any = history_tool("chat")
"""The definition of the tool `search_history` for Chat Completions. `Conversation.run_history_tool` runs a call."""


class _Arguments(BaseModel):
    query: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_QUERY)]
    offset: Annotated[int, Field(ge=0, le=_MOST_SKIPPED)] | None = None


@retry_if_history_changed
async def answer(log: Log, settings: PromptSettings, arguments: str | Mapping[str, Any] | None, budget: int) -> str:
    """Runs a model's call of the tool. The model's mistakes are answered in words, so that it can try again."""
    check_budget(budget)
    try:
        asked = parse(_Arguments, arguments)
    except ValidationError as error:
        return describe_mistake(error)
    conversation = await load_conversation(log, settings.extractor)
    today = conversation.moment.now.date()
    search = partial(find, conversation.history, asked.query, asked.offset or 0, budget, conversation.counter, today)
    return await with_units(log, conversation, search, in_thread=True)

"""Gives each model call of a run a prompt that fits, in place of the whole history."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby, pairwise
from typing import Any, cast

from agents import Agent, FunctionTool, Handoff, RunConfig, RunContextWrapper, Tool, TResponseInputItem, handoff
from agents.models import get_default_model
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.run import CallModelData, ModelInputData

from ctxwire import Budget, Conversation, Item, Plan, Policy, Prompt, Without, artifact_tool, fit, history_tool
from ctxwire.integrations._runs import Prompting, chosen_or_current
from ctxwire.integrations.openai_agents._session import FRAMEWORK, RUNNING, Native, identity_of, native_of

# Other services may have written so many items since the run read its history.
_SPARE_ITEMS = 1000


def conversation_tools() -> list[Tool]:
    """Returns the tools `read_artifact` and `search_history`. They work on the conversation of the run's session."""
    return [
        _tool(artifact_tool("responses"), Conversation.run_artifact_tool),
        _tool(history_tool("responses"), _search_history),
    ]


async def _search_history(conversation: Conversation, arguments: str) -> str:
    session = RUNNING.get()
    if session and session.withholds:
        return "[This agent may not search the earlier messages.]"
    return await conversation.run_history_tool(arguments)


def _tool(definition: dict[str, Any], run: Callable[[Conversation, str], Awaitable[str]]) -> FunctionTool:
    async def invoke(_context: object, arguments: str) -> str:
        session = RUNNING.get()
        return await run(chosen_or_current(session.conversation if session else None), arguments)

    name, description, schema = (definition[field] for field in ("name", "description", "parameters"))
    return FunctionTool(name, description, schema, invoke, strict_json_schema=False)


def run_config(
    *,
    budget: int | Budget,
    memory: bool = False,
    profile: bool = False,
    policy: str | Policy | Plan | None = None,
    **options: Any,
) -> RunConfig:
    """Returns a RunConfig with which each model call gets a prompt that fits. Pass it beside an `AgentsSession`.

    Args:
        budget: The most tokens for a prompt's messages, or a Budget, as for `Conversation.assemble`.
        memory: Whether to recall from the user's other conversations too.
        profile: Whether to add the loaded profile and the preferences.
        policy: A policy, a plan, or the name of one of the store's.
        options: Other fields of RunConfig. A `call_model_input_filter` among them gets the prompt that fits.
    """
    prompting = Prompting(budget, memory, profile, policy)
    own_filter = options.pop("call_model_input_filter", None)
    own_callback = options.pop("session_input_callback", None)

    async def note_input(history: list[TResponseInputItem], new: list[TResponseInputItem]) -> Any:
        combined = await _result_of(own_callback(history, new)) if own_callback else history + new
        session = RUNNING.get()
        if session:
            session.input.announce([item for item in new if item in combined])
        return combined

    async def fit_input(call: CallModelData[Any]) -> Any:
        fitted = await _fitted(call, prompting, options.get("model"))
        return await _result_of(own_filter(CallModelData(fitted, call.agent, call.context))) if own_filter else fitted

    return RunConfig(session_input_callback=note_input, call_model_input_filter=fit_input, **options)


async def _result_of(returned: object) -> Any:
    return await returned if inspect.isawaitable(returned) else returned


async def _fitted(call: CallModelData[Any], prompting: Prompting, model_of_run: object) -> ModelInputData:
    given = cast("list[Native]", call.model_data.input)
    instructions = call.model_data.instructions
    model = model_of_run or call.agent.model or get_default_model()
    name = model if isinstance(model, str) else getattr(model, "model", None)
    prompt = await _prompt_for(given, prompting, system=instructions, tools=await _definitions(call), model=name)
    items = prompt.to_responses()["input"]

    for item, following in pairwise(items):
        if item.get("role") == "assistant" and "id" not in item and following.get("type") == "function_call":
            # Only in this form does the SDK keep an answer's words and its calls in one chat message.
            words = {"type": "output_text", "text": item["content"], "annotations": []}
            item |= {"type": "message", "id": FAKE_RESPONSES_ID, "status": "completed", "content": [words]}

    _restore_seals(items, given)
    return ModelInputData(items[1:] if instructions and instructions.strip() else items, instructions)


def _restore_seals(items: list[Native], given: list[Native]) -> None:
    """Gemini and Claude want their signatures back, which the SDK keeps in the field `provider_data`."""
    of_calls = [item for item in given if item.get("call_id")]
    uses = Counter(map(identity_of, of_calls))
    sent = {identity_of(item) for item in items}
    by_id: dict[tuple[object, ...], Native] = {}
    # A prompt gives a call another id if its own is too long or was used before.
    by_words: dict[tuple[object, ...], list[Native]] = defaultdict(list)
    for item in of_calls:
        if uses[identity_of(item)] == 1 and identity_of(item) in sent:
            by_id[identity_of(item)] = item
        else:
            by_words[_words_of(item)].append(item)
    # From the end, since a prompt leaves out the oldest.
    for item in reversed(items):
        same = by_words[_words_of(item)]
        original = by_id.get(identity_of(item)) or (same.pop() if same else {})
        if "provider_data" in original:
            item["provider_data"] = original["provider_data"]


def _words_of(item: Native) -> tuple[object, ...]:
    return item.get("type"), item.get("name"), item.get("arguments")


async def _prompt_for(given: list[Native], prompting: Prompting, **of_call: Any) -> Prompt:
    session = RUNNING.get()
    if session is None:
        return fit(given, budget=prompting.budget, **of_call)
    await session.input.store()
    conversation = session.conversation
    _, stored = await conversation.items(FRAMEWORK, format="responses").read(last=len(given) + _SPARE_ITEMS)
    found = _find(stored, given, await conversation.redact(*given) if conversation.redactor else given)
    if found is None:
        # It is an agent that runs as a tool, or a hand-off has rewritten the history.
        session.withholds = True
        return await prompting.assemble(conversation, version=0, pending=given, memory=False, **of_call)
    withheld = _withheld(stored, found, is_all=len(stored) < len(given) + _SPARE_ITEMS)
    session.withholds = bool(withheld)
    return await prompting.assemble(conversation, without=Without(messages=withheld), **of_call)


def _find(stored: Sequence[Item], given: Sequence[Native], redacted: Sequence[Native]) -> list[Item] | None:
    """Returns the stored item for each of the SDK's, newest first, or None if one is not stored."""
    found = []
    earlier = reversed(stored)
    for forms in zip(reversed(given), reversed(redacted), strict=True):
        identities = list(map(identity_of, forms))
        match = next((item for item in earlier if identity_of(native_of(item)) in identities), None)
        if match is None:
            return None
        found.append(match)
    return found or None


def _withheld(stored: Sequence[Item], found: Sequence[Item], *, is_all: bool) -> list[tuple[int, int]]:
    """Returns the runs of versions that a hand-off's filter or a session's limit keeps from this agent."""
    versions = {item.version for item in found}
    asked_at = next((item.version for item in found if native_of(item).get("role") == "user"), found[-1].version)
    answered = {native["call_id"] for native in map(native_of, stored) if "call_id" in native and "output" in native}

    def is_withheld(item: Item) -> bool:
        native = native_of(item)
        is_news = item.native is None and item.version > asked_at
        # The SDK drops a call with no result and its reasoning by itself, which is nobody's wish to hide them.
        could_be_sent = "role" in native or native.get("call_id") in answered
        return could_be_sent and not is_news and item.version not in versions

    runs = [list(run) for is_hidden, run in groupby(stored, is_withheld) if is_hidden]
    unread = [] if is_all else [(1, stored[0].version - 1)]
    return unread + [(run[0].version, run[-1].version) for run in runs]


async def _definitions(call: CallModelData[Any]) -> list[Native]:
    agent: Agent[Any] = call.agent
    tools = [
        tool for tool in await agent.get_all_tools(RunContextWrapper(call.context)) if isinstance(tool, FunctionTool)
    ]
    handoffs = [each if isinstance(each, Handoff) else handoff(each) for each in agent.handoffs]
    described = [(tool.name, tool.description, tool.params_json_schema) for tool in tools]
    described += [(each.tool_name, each.tool_description, each.input_json_schema) for each in handoffs]
    return [
        {"type": "function", "name": name, "description": description, "parameters": schema}
        for name, description, schema in described
    ]

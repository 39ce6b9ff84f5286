"""Stores a graph's messages in the conversation, and gives each model call a prompt that fits."""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from itertools import dropwhile, takewhile
from typing import Any, TypeVar

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, SystemMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_core import to_json

from ctxwire import ARTIFACT_TOOL, HISTORY_TOOL, BlockingConversation, Budget, Conversation, Plan, Policy, blocking
from ctxwire.integrations._runs import Prompting, by_signature, chosen_or_current, store_new
from ctxwire.integrations.langchain._messages import from_prompt, key_of, step_of

Output = TypeVar("Output")


def conversation_tools(conversation: Conversation | BlockingConversation | None = None) -> list[BaseTool]:
    """Returns the tools `read_artifact` and `search_history`, on this conversation or else the current one."""

    async def read_artifact(**arguments: Any) -> str:
        return await chosen_or_current(conversation).run_artifact_tool(arguments)

    async def search_history(**arguments: Any) -> str:
        return await chosen_or_current(conversation).run_history_tool(arguments)

    return [_tool(ARTIFACT_TOOL["function"], read_artifact), _tool(HISTORY_TOOL["function"], search_history)]


def _tool(definition: dict[str, Any], run: Callable[..., Awaitable[str]]) -> BaseTool:
    return StructuredTool(
        name=definition["name"],
        description=definition["description"],
        args_schema=definition["parameters"],
        func=blocking(run),
        coroutine=run,
    )


class ConversationMiddleware(AgentMiddleware[Any, Any, Any]):
    """Keeps an agent of `create_agent` in a conversation. Each model call gets a prompt that fits the budget.

    Args:
        budget: The most tokens for a prompt's messages, or a Budget, as for `Conversation.assemble`.
        conversation: The conversation. By default it is the current one at each call.
        tools: Whether to give the agent the tools `read_artifact` and `search_history`.
        memory: Whether to recall from the user's other conversations too.
        profile: Whether to add the loaded profile and the preferences.
        policy: A policy, a plan, or the name of one of the store's.
    """

    def __init__(
        self,
        *,
        budget: int | Budget,
        conversation: Conversation | BlockingConversation | None = None,
        tools: bool = True,
        memory: bool = False,
        profile: bool = False,
        policy: str | Policy | Plan | None = None,
    ) -> None:
        self.tools = conversation_tools(conversation) if tools else []
        self._conversation = conversation
        self._prompting = Prompting(budget, memory, profile, policy)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        """Stores what is new, and calls the model with the assembled prompt."""
        return await handler(await self._fitted(request))

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """Does the same for `invoke` and `stream`."""
        return handler(blocking(self._fitted)(request))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """Stores the answer that makes the call. By now a human has approved or edited it, if one must."""
        await self._store(request.state)
        return await handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """Does the same for `invoke` and `stream`."""
        blocking(self._store)(request.state)
        return handler(request)

    async def aafter_agent(self, state: AgentState[Any], runtime: object) -> None:
        """Stores the run's last messages."""
        await self._store(state)

    def after_agent(self, state: AgentState[Any], runtime: object) -> None:
        """Does the same for `invoke` and `stream`."""
        blocking(self._store)(state)

    async def _store(self, state: AgentState[Any]) -> None:
        await _store(chosen_or_current(self._conversation), state["messages"])

    async def _fitted(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        await self._store(request.state)
        given = [request.system_message, *request.messages] if request.system_message else request.messages
        # An earlier middleware may have added messages for this call alone.
        of_graph = {message.id for message in request.state["messages"]}
        added = list(takewhile(lambda message: message.id not in of_graph, reversed(request.messages)))[::-1]
        messages = await _prompt_for(
            chosen_or_current(self._conversation), self._prompting, given, request.model, request.tools, added
        )
        if isinstance(messages[0], SystemMessage):
            return request.override(system_message=messages[0], messages=messages[1:])
        return request.override(system_message=None, messages=messages)


def with_conversation(
    model: Runnable[LanguageModelInput, Output],
    *,
    budget: int | Budget,
    conversation: Conversation | BlockingConversation | None = None,
    memory: bool = False,
    profile: bool = False,
    policy: str | Policy | Plan | None = None,
) -> Runnable[LanguageModelInput, Output]:
    """Returns a chat model for a LangGraph node, which stores its input and its answer, and sends a prompt that fits.

    Bind the tools to `model` first. System messages at the start of the input are its instructions, and are not stored.
    The other arguments are those of `ConversationMiddleware`.
    """
    prompting = Prompting(budget, memory, profile, policy)
    tools = getattr(model, "kwargs", {}).get("tools", [])

    async def prompt_for(given: LanguageModelInput) -> list[AnyMessage]:
        messages = _with_ids(given)
        await _store(chosen_or_current(conversation), messages)
        return await _prompt_for(chosen_or_current(conversation), prompting, messages, model, tools, [])

    async def store(output: Output) -> Output:
        await _store(chosen_or_current(conversation), _with_ids([_as_message(output)]))
        return output

    async def call(given: LanguageModelInput, config: RunnableConfig) -> Output:
        return await store(await model.ainvoke(await prompt_for(given), config))

    def call_blocking(given: LanguageModelInput, config: RunnableConfig) -> Output:
        return blocking(store)(model.invoke(blocking(prompt_for)(given), config))

    return RunnableLambda(call_blocking, afunc=call, name="with_conversation")


def _as_message(output: object) -> AIMessage:
    """A model with structured output returns data, or with `include_raw` a dict that has its message too."""
    raw = output.get("raw") if isinstance(output, dict) else output
    if isinstance(raw, AIMessage):
        return raw
    return AIMessage(output if isinstance(output, str) else to_json(output).decode())


def _with_ids(given: LanguageModelInput) -> list[BaseMessage]:
    """Gives each message that has none an id, as a graph does, so that it is known when it comes again."""
    messages = given.to_messages() if isinstance(given, PromptValue) else given
    converted = convert_to_messages([messages] if isinstance(messages, str) else messages)
    for message in converted:
        message.id = message.id or str(uuid.uuid4())
    return converted


def _is_instruction(message: BaseMessage) -> bool:
    return isinstance(message, SystemMessage)


async def _store(conversation: Conversation, messages: Sequence[BaseMessage]) -> None:
    # A middleware's summary stands for messages that the conversation has.
    said = [message for message in messages if message.additional_kwargs.get("lc_source") != "summarization"]
    await store_new(conversation, list(dropwhile(_is_instruction, said)), key_of, step_of)


async def _prompt_for(
    conversation: Conversation,
    prompting: Prompting,
    messages: Sequence[BaseMessage],
    model: object,
    tools: Sequence[BaseTool | dict[str, Any]],
    unstored: Sequence[BaseMessage],
) -> list[AnyMessage]:
    prompt = await prompting.assemble(
        conversation,
        system=[step_of(message).message for message in takewhile(_is_instruction, messages)],
        tools=[tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in tools],
        model=_name_of(model),
        pending=[step_of(message).message for message in unstored] or None,
    )
    stored = messages[: len(messages) - len(unstored)]
    of_turn = takewhile(lambda message: not isinstance(message, AIMessage) or message.tool_calls, reversed(stored))
    answers = [(message, step_of(message)) for message in of_turn if isinstance(message, AIMessage)]
    return from_prompt(prompt.messages, await by_signature(conversation, answers))


def _name_of(model: object) -> str | None:
    """Each provider's class has its own name for this field."""
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str)), None)

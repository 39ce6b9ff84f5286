"""Stores a run's messages in the conversation, and gives each model request a prompt that fits."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import takewhile
from typing import Any

from pydantic_ai import AgentRunResult, FunctionToolset, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, SystemPromptPart
from pydantic_ai.models import ModelRequestContext

from ctxwire import ARTIFACT_TOOL, HISTORY_TOOL, BlockingConversation, Budget, Conversation, CtxwireError, Plan, Policy
from ctxwire.integrations._runs import Prompting, by_signature, chosen_or_current, store_new
from ctxwire.integrations.pydantic_ai._messages import Spoken, from_prompt, is_spoken, key_of, spoken_in, step_of


@dataclass
class ConversationCapability(AbstractCapability[Any]):
    """Keeps an agent in a conversation. Each model request gets a prompt that fits the budget.

    Args:
        budget: The most tokens for a prompt's messages, or a Budget, as for `Conversation.assemble`.
        conversation: The conversation. By default it is the current one at each call.
        tools: Whether to give the agent the tools `read_artifact` and `search_history`.
        memory: Whether to recall from the user's other conversations too.
        profile: Whether to add the loaded profile and the preferences.
        policy: A policy, a plan, or the name of one of the store's.
    """

    _: KW_ONLY
    budget: int | Budget
    conversation: Conversation | BlockingConversation | None = None
    tools: bool = True
    memory: bool = False
    profile: bool = False
    policy: str | Policy | Plan | None = None
    # Those of the runs under way, by id. The context that `wrap_run` gets has none.
    _histories: dict[str | None, list[ModelMessage]] = field(default_factory=dict, init=False, repr=False)

    def get_toolset(self) -> FunctionToolset[Any] | None:
        """Returns the two tools, unless they are switched off."""
        if not self.tools:
            return None
        read_artifact = self._tool(ARTIFACT_TOOL["function"], Conversation.run_artifact_tool)
        return FunctionToolset([read_artifact, self._tool(HISTORY_TOOL["function"], Conversation.run_history_tool)])

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Stores what is new, and gives the request the assembled prompt. The run's own history stays as it is."""
        self._histories[ctx.run_id] = ctx.messages
        await self._store(ctx.messages)
        conversation = chosen_or_current(self.conversation)
        parameters = request_context.model_request_parameters
        requests = [message for message in request_context.messages if isinstance(message, ModelRequest)]
        # These steer the framework, or are its system prompts. They are no part of the conversation.
        own_parts = [part for request in requests for part in request.parts if not is_spoken(part)]
        instructions = [part.content for part in own_parts if isinstance(part, SystemPromptPart)]
        instructions += [part.content for part in parameters.instruction_parts or ()]
        system = "\n\n".join(instructions)
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters_json_schema}
            for tool in (*parameters.function_tools, *parameters.output_tools)
        ]
        prompting = Prompting(self.budget, self.memory, self.profile, self.policy)
        prompt = await prompting.assemble(
            conversation, system=system, tools=tools, model=request_context.model.model_name
        )

        of_turn = list(takewhile(_is_no_final_answer, reversed(spoken_in(ctx.messages))))
        answers = [(each, step_of(each)) for each in of_turn if isinstance(each, ModelResponse)]
        messages = from_prompt(prompt.messages, system, own_parts, await by_signature(conversation, answers), of_turn)
        return replace(request_context, messages=messages)

    async def before_tool_execute(self, ctx: RunContext[Any], *, args: Any, **_: Any) -> Any:
        """Stores the answer that makes the call, so that a service which the tool calls can read it."""
        await self._store(ctx.messages)
        return args

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        """Stores the run's last messages."""
        await self._store(result.all_messages())
        return result

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[AgentRunResult[Any]]]
    ) -> AgentRunResult[Any]:
        """Stores what a run has said before it failed or was cancelled."""
        try:
            return await handler()
        except BaseException:
            # The run's own failure is the one to report.
            with suppress(CtxwireError):
                await self._store(self._histories.get(ctx.run_id, ()))
            raise
        finally:
            self._histories.pop(ctx.run_id, None)

    async def _store(self, messages: Sequence[ModelMessage]) -> None:
        await store_new(chosen_or_current(self.conversation), spoken_in(messages), key_of, step_of)

    def _tool(self, definition: dict[str, Any], run: Callable[[Conversation, Any], Awaitable[str]]) -> Tool[Any]:
        async def call(**arguments: Any) -> str:
            return await run(chosen_or_current(self.conversation), arguments)

        return Tool.from_schema(call, definition["name"], definition["description"], definition["parameters"])


def _is_no_final_answer(spoken: Spoken) -> bool:
    return not isinstance(spoken, ModelResponse) or bool(spoken.tool_calls)

"""Keeps an agent of the OpenAI Agents SDK in a conversation, and within a budget."""

from ctxwire import InvalidConfig

try:
    from ctxwire.integrations.openai_agents._prompts import conversation_tools, run_config
    from ctxwire.integrations.openai_agents._session import AgentsSession
except ModuleNotFoundError as error:
    raise InvalidConfig('This needs openai-agents. In ctxwire\'s folder, run pip install ".[openai-agents]"') from error

__all__ = ["AgentsSession", "conversation_tools", "run_config"]

"""Keeps a LangChain agent or a LangGraph node in a conversation, and within a budget."""

from ctxwire import InvalidConfig

try:
    from ctxwire.integrations.langchain._history import ChatMessageHistory
    from ctxwire.integrations.langchain._middleware import (
        ConversationMiddleware,
        conversation_tools,
        with_conversation,
    )
except ModuleNotFoundError as error:
    raise InvalidConfig('This needs langchain. In ctxwire\'s folder, run pip install ".[langchain]"') from error

__all__ = ["ChatMessageHistory", "ConversationMiddleware", "conversation_tools", "with_conversation"]

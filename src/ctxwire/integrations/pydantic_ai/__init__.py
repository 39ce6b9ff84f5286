"""Keeps an agent of Pydantic AI in a conversation, and within a budget."""

from ctxwire import InvalidConfig

try:
    from ctxwire.integrations.pydantic_ai._capability import ConversationCapability
except ModuleNotFoundError as error:
    raise InvalidConfig(
        'This needs pydantic-ai-slim. In ctxwire\'s folder, run pip install ".[pydantic-ai]"'
    ) from error

__all__ = ["ConversationCapability"]

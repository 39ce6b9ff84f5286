"""Lets the services behind an API gateway share one LLM conversation.

The public API is `__all__`, `ctxwire.testing` and `ctxwire.integrations`. All other modules are private.
"""

from ctxwire.asgi.context import ContextMiddleware
from ctxwire.asgi.event_stream import EventStream
from ctxwire.asgi.gateway import GatewayMiddleware
from ctxwire.asgi.identifiers import ApiKeys, JwtAuth
from ctxwire.assembly.policies.base import Passage, Past, Policy
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.policies.recall import Recall
from ctxwire.assembly.policies.simple import KeepRatio, WeightedScore, Window
from ctxwire.assembly.prompt import Budget, Decision, Prompt, Remembered, Snapshot, Without
from ctxwire.assembly.timeline.extractor import RuleExtractor
from ctxwire.compression.compress import Compressed, compress
from ctxwire.conversation.blocking import BlockingConversation, BlockingQueue, BlockingStore, blocking
from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.live.events import Event
from ctxwire.conversation.messages.exchange import Exchange
from ctxwire.conversation.messages.items import Item, Items
from ctxwire.conversation.messages.reply import LiveAnswer, Reply
from ctxwire.conversation.messages.writer import Appended
from ctxwire.conversation.prompts.fit import fit
from ctxwire.conversation.queue.result_queue import DeadLetter, ResultQueue
from ctxwire.conversation.store import Store, current_conversation
from ctxwire.conversation.tools.artifact_tool import ARTIFACT_TOOL, artifact_tool
from ctxwire.conversation.tools.history_tool import HISTORY_TOOL, history_tool
from ctxwire.errors import (
    BacklogFull,
    BudgetTooSmall,
    ConversationBusy,
    ConversationClosed,
    ConversationDamaged,
    ConversationNotFound,
    ConversationSuspended,
    CtxwireError,
    IdempotencyConflict,
    InvalidConfig,
    InvalidInput,
    InvalidToken,
    LimitExceeded,
    NoContext,
    StoreUnavailable,
    TurnLost,
    VersionConflict,
)
from ctxwire.formats.anthropic.renderer import AnthropicRequest
from ctxwire.formats.chat.types import PromptMessage
from ctxwire.formats.responses.renderer import ResponsesRequest
from ctxwire.formats.stored import Message
from ctxwire.formats.tool_calls import ToolCall, ToolResult
from ctxwire.model.compressors import Compressor
from ctxwire.model.entities import Entity, Extractor
from ctxwire.model.header import Document, Header, Listing, Overview, Settings
from ctxwire.model.identity import Identity
from ctxwire.model.protocols import Embedder, FieldRanker, Summariser
from ctxwire.model.summary import Summary
from ctxwire.propagation.carriers import ContextExecutor, extract, inject
from ctxwire.propagation.clients import propagate
from ctxwire.propagation.context import bind_context, current_identity, current_token, use_token
from ctxwire.propagation.keyring import Keyring
from ctxwire.propagation.log_filter import ContextLogFilter
from ctxwire.propagation.token import ContextToken
from ctxwire.propagation.transport import AsyncPropagatingTransport, PropagatingTransport
from ctxwire.proxy import create_gateway
from ctxwire.redaction.redactor import Redactor
from ctxwire.server import create_context_server
from ctxwire.wsgi import WSGIContextMiddleware

__all__ = [
    "ARTIFACT_TOOL",
    "HISTORY_TOOL",
    "AnthropicRequest",
    "ApiKeys",
    "Appended",
    "AsyncPropagatingTransport",
    "BacklogFull",
    "BlockingConversation",
    "BlockingQueue",
    "BlockingStore",
    "Budget",
    "BudgetTooSmall",
    "Compressed",
    "Compressor",
    "ContextExecutor",
    "ContextLogFilter",
    "ContextMiddleware",
    "ContextToken",
    "Conversation",
    "ConversationBusy",
    "ConversationClosed",
    "ConversationDamaged",
    "ConversationNotFound",
    "ConversationSuspended",
    "CtxwireError",
    "DeadLetter",
    "Decision",
    "Document",
    "Embedder",
    "Entity",
    "Event",
    "EventStream",
    "Exchange",
    "Extractor",
    "FieldRanker",
    "GatewayMiddleware",
    "Header",
    "IdempotencyConflict",
    "Identity",
    "InvalidConfig",
    "InvalidInput",
    "InvalidToken",
    "Item",
    "Items",
    "JwtAuth",
    "KeepRatio",
    "Keyring",
    "LimitExceeded",
    "Listing",
    "LiveAnswer",
    "Message",
    "NoContext",
    "Overview",
    "Passage",
    "Past",
    "Plan",
    "Policy",
    "Prompt",
    "PromptMessage",
    "PropagatingTransport",
    "Recall",
    "Redactor",
    "Remembered",
    "Reply",
    "ResponsesRequest",
    "ResultQueue",
    "RuleExtractor",
    "Settings",
    "Snapshot",
    "Store",
    "StoreUnavailable",
    "Summariser",
    "Summary",
    "ToolCall",
    "ToolResult",
    "TurnLost",
    "VersionConflict",
    "WSGIContextMiddleware",
    "WeightedScore",
    "Window",
    "Without",
    "artifact_tool",
    "bind_context",
    "blocking",
    "compress",
    "create_context_server",
    "create_gateway",
    "current_conversation",
    "current_identity",
    "current_token",
    "extract",
    "fit",
    "history_tool",
    "inject",
    "propagate",
    "use_token",
]

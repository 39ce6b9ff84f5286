"""What the package exports, and what an editor shows of it."""

import importlib
import inspect
import pkgutil
import re

import ctxwire
import ctxwire.integrations

EXPORTS = """
ARTIFACT_TOOL AnthropicRequest ApiKeys Appended AsyncPropagatingTransport BacklogFull BlockingConversation
BlockingQueue BlockingStore Budget BudgetTooSmall Compressed Compressor ContextExecutor
ContextLogFilter ContextMiddleware ContextToken Conversation ConversationBusy ConversationClosed ConversationDamaged
ConversationNotFound ConversationSuspended CtxwireError DeadLetter Decision Document Embedder Entity Event
EventStream Exchange Extractor FieldRanker GatewayMiddleware HISTORY_TOOL Header IdempotencyConflict Identity
InvalidConfig InvalidInput InvalidToken Item Items JwtAuth KeepRatio Keyring LimitExceeded Listing LiveAnswer
Message NoContext Overview Passage Past Plan Policy Prompt PromptMessage PropagatingTransport Recall Redactor
Remembered Reply ResponsesRequest ResultQueue RuleExtractor Settings Snapshot Store StoreUnavailable
Summariser Summary ToolCall ToolResult TurnLost VersionConflict WSGIContextMiddleware WeightedScore Window Without
artifact_tool bind_context blocking compress create_context_server create_gateway current_conversation
current_identity current_token extract fit history_tool inject propagate use_token
"""


def exported():
    """Returns each public object, by its full name."""
    adapters = pkgutil.iter_modules(ctxwire.integrations.__path__, "ctxwire.integrations.")
    names = [adapter.name for adapter in adapters if "._" not in adapter.name]
    modules = map(importlib.import_module, ["ctxwire", "ctxwire.testing", *names])
    return {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}


def public_methods(cls):
    """Returns the function of each public method and property, but for those inherited from other packages."""
    functions = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("ctxwire."):
            for name, member in vars(base).items():
                function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
                if inspect.isfunction(function) and not name.startswith("_"):
                    functions[name] = function
    return functions


def test_a_name_is_exported_or_withdrawn_only_on_purpose():
    assert sorted(ctxwire.__all__) == EXPORTS.split()


def test_every_class_that_the_public_api_returns_or_holds_can_be_imported():
    public = exported().values()
    classes = list(filter(inspect.isclass, public))
    functions = list(filter(inspect.isfunction, public))
    annotations = []
    for cls in classes:
        functions += public_methods(cls).values()
        annotations += [kind for name, kind in inspect.get_annotations(cls).items() if not name.startswith("_")]
    annotations += [inspect.get_annotations(function).get("return") for function in functions]

    named = set(re.findall(r"\bctxwire[\w.]+", repr(annotations)))
    assert f"{ctxwire.Reply.__module__}.Reply" in named
    # These are the members of PromptMessage and the messages of AnthropicRequest, which are plain dicts.
    named = {name for name in named if not name.endswith("Message") or name.endswith(".Message")}
    # Only ctxwire itself reads the fields that hold these.
    named = {name for name in named if not name.endswith((".Answered", ".Apart", ".Rendering"))}
    # No guide holds a turn for another process, or blocks on a framework's items.
    named = {name for name in named if not name.endswith((".RemoteTurn", ".BlockingItems"))}
    assert named - {f"{cls.__module__}.{cls.__name__}" for cls in classes} == set()

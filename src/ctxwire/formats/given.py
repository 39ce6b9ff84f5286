"""Checks the messages that a caller hands in."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ctxwire.errors import InvalidInput
from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.answers.objects import dump
from ctxwire.formats.answers.whole import whole_answer
from ctxwire.formats.chat.renderer import render_alone
from ctxwire.formats.neutral import Body, Format, NeutralMessage
from ctxwire.formats.reader import check_content, check_shape, is_only_text, read
from ctxwire.formats.repairs import sendable
from ctxwire.formats.stored import Message
from ctxwire.model.messages import SYSTEM_ROLES, ChatMessage, MessageLike
from ctxwire.model.values import check_text, from_json, to_json

Appendable = MessageLike | Message | Answer


class Given(NamedTuple):
    """A message that is ready to be stored. `learned` is the metadata that came with it from its provider."""

    body: Body
    format: Format
    learned: dict[str, Any] | None = None
    # The stored message that it is a copy of.
    original: Message | None = None
    # It is the first item of a whole response.
    begins_answer: bool = False


def check_messages(messages: Iterable[object]) -> list[Given]:
    """Raises InvalidInput for what cannot be understood. A provider's whole answer gives the messages in it."""
    checked = []
    for message in messages:
        if isinstance(message, Message):
            checked.append(_copy_of(message))
            continue
        if isinstance(message, Answer):
            checked += messages_of(message)
            continue
        body = dump("A message", message)
        answer = None if is_only_text(body) else whole_answer(body)
        if answer:
            checked += messages_of(answer)
        else:
            format = check_shape(body)
            check_content(body, format)
            checked.append(Given(body, format))
    return checked


def _copy_of(message: Message) -> Given:
    if message.unread:
        raise InvalidInput("This message was read without its attachments, so it cannot be copied.")
    return Given(message.body, message.format, message.metadata, message, message.begins_answer)


def check_chat_message(message: object) -> ChatMessage:
    """Checks a message where only Chat Completions' are taken."""
    body = dump("A message", message)
    if "role" not in body:
        raise InvalidInput("A message needs a role.")
    check_content(body, check_shape(body))
    return body


def as_far_as_understood(body: Body) -> Given:
    """Checks a framework's message. If a part cannot be understood, it returns chat with a note in its place."""
    format = check_shape(body)
    try:
        check_content(body, format)
    except InvalidInput:
        if "role" not in body:
            raise
        return Given(render_alone(sendable(read(body, format)[-1])), "chat")
    return Given(body, format)


def messages_of(answer: Answer) -> list[Given]:
    """Only their shape is checked, since a part that a provider has just added must not cost a paid answer.

    The last has all the metadata, so that the usage is counted once. If the answer is incomplete, each says so.
    """
    for body in answer.bodies:
        check_shape(body)
    of_each = {"incomplete": True} if answer.metadata.get("incomplete") else None
    earlier = [Given(body, answer.format, of_each) for body in answer.bodies[:-1]]
    messages = earlier + [Given(body, answer.format, answer.metadata) for body in answer.bodies[-1:]]
    if messages and answer.format == "responses":
        messages[0] = messages[0]._replace(begins_answer=True)
    return messages


def check_system(system: object) -> str | list[Body] | None:
    """Returns a copy of a system prompt, which is a text, a list of text blocks, or a list of system messages."""
    if system is None or isinstance(system, str):
        check_text("system", system or "")
        return system
    if not isinstance(system, list | tuple):
        raise InvalidInput(f"system must be a str or a list of text blocks, not {type(system).__name__}.")
    if not system:
        return []
    copy: list[Body] = from_json(to_json([dump("A block of system", block) for block in system]))
    for body, format in _system_bodies(copy):
        if body["role"] not in SYSTEM_ROLES:
            raise InvalidInput(f"system cannot hold a message of role {body['role']!r:.40}.")
        check_shape(body)
        check_content(body, format)
    return copy


def read_system(system: str | list[Body] | None) -> list[NeutralMessage]:
    """Reads what `check_system` has returned."""
    messages = [sendable(each) for body, format in _system_bodies(system) for each in read(body, format)]
    return [message for message in messages if not message.is_empty]


def _system_bodies(system: str | list[Body] | None) -> list[tuple[Body, Format]]:
    if not system:
        return []
    if isinstance(system, list) and all("role" in each for each in system):
        return [(message, "chat") for message in system]
    # Only Anthropic has blocks outside a message, so their cache marks are for Claude.
    return [({"role": "system", "content": system}, "anthropic")]

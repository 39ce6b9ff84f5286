"""Finds the answers that a question has had, also those that a regeneration has hidden."""

from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import read_messages, retry_if_history_changed, with_attachments
from ctxwire.conversation.log.rewinds import rewind_targets
from ctxwire.errors import InvalidInput
from ctxwire.formats.stored import Message
from ctxwire.model.values import check_count


@retry_if_history_changed
async def answers_to(log: Log, given: Message | int) -> list[Message]:
    """Does what `Conversation.answers_to` describes."""
    version = given.version if isinstance(given, Message) else given
    check_count("The message's version", version)
    page, messages = await read_messages(log, rewinds_up_to=0)
    question_of = _questions(messages, rewind_targets(page.head["rewinds"]) if page else {})
    if version not in question_of:
        raise InvalidInput(f"The conversation has no message with version {version}.")
    answers = [one for one in messages if question_of[one.version] == question_of[version] and _is_answer(one)]
    return await with_attachments(log, page, answers)


def _questions(messages: list[Message], rewinds: dict[int, int]) -> dict[int, int]:
    """Maps each message's version to that of the last user message that was visible when it was written, or to 0."""
    by_version = {message.version: message for message in messages}
    visible = [0]
    question_of = {}
    for version in sorted([*by_version, *rewinds]):
        if version in rewinds:
            while visible[-1] > rewinds[version]:
                visible.pop()
            continue
        if by_version[version].role == "user":
            visible.append(version)
        question_of[version] = visible[-1]
    return question_of


def _is_answer(message: Message) -> bool:
    return message.role == "assistant" and bool(message.text) and not message.neutral.calls

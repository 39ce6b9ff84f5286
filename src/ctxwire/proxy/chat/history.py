"""Works out which of a request's messages are new. A client may send only those, or repeat earlier ones."""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from ctxwire.model.messages import SYSTEM_ROLES, ChatMessage, Message, text_of
from ctxwire.model.values import to_json

# The metadata of all that this endpoint stores. The model's answers have COMPLETION too.
OF_CHAT = {"ctxwire.via": "chat"}
COMPLETION = "ctxwire.completion"
# Bounds the search for where a repeated history stands in the stored one.
_COMPARED = 50


class News(NamedTuple):
    """How many of the given messages are stored already, and the version after which the client has dropped some."""

    known: int
    rewind_to: int | None = None


def is_of_chat(message: Message) -> bool:
    return message.shared_metadata.items() >= OF_CHAT.items()


def may_repeat_history(given: Sequence[ChatMessage]) -> bool:
    """Without an answer among them, the same words are said again, and not repeated."""
    return any(message["role"] == "assistant" for message in given)


def find_news(stored: Sequence[Message], given: Sequence[ChatMessage]) -> News:
    """`stored` may be just the last few, unless the request may repeat history."""
    theirs = list(map(_essence, given))
    ours = [_essence(message.shared_body) for message in stored]
    answers = [at + 1 for at, message in enumerate(given) if message["role"] == "assistant"]
    if answers[-1:] == [len(given)] and _latest_answer(stored, ours, theirs[-1]) is None:
        # The client's own opening of the next answer, which may be the same each time.
        answers.pop()
    if not answers or (run := _shared_run(stored, ours, theirs, end := answers[-1])) is None:
        return _after_unanswered(stored, given, ours, theirs, 0)

    start, at, known = run
    at, known = _follow(stored, ours, theirs, at, known)
    if known < end and (resumed := _after_gap(stored, ours, theirs[known:end], at)):
        at, known = _follow(stored, ours, theirs, resumed, end)
    compared = stored[start:at]
    if known < end and given[known]["role"] == "assistant":
        # The answer that it replaces.
        compared = [*compared, *[message for message in stored[at:] if message.role not in SYSTEM_ROLES][:1]]
    if not any(map(_is_answer, compared)):
        # Examples that the client wrote itself, and puts before each new message.
        return _after_unanswered(stored, given, ours, theirs, min(known, end))
    dropped = next((message for message in stored[at:] if is_of_chat(message)), None)
    return News(known, dropped.version - 1 if dropped else None)


def _shared_run(
    stored: Sequence[Message], ours: list[Hashable], theirs: list[Hashable], answered: int
) -> tuple[int, int, int] | None:
    """The longest that both have, and of equals the latest: where it begins and ends in ours, and ends in theirs."""
    shared = set(ours).intersection(theirs[:answered])
    end = max((at + 1 for at in range(answered) if theirs[at] in shared), default=0)
    latest_first = theirs[:end][::-1][:_COMPARED]
    after_theirs, after_ours, length = SequenceMatcher(None, latest_first, ours[::-1], False).find_longest_match()
    if not length:
        return None
    our_end, their_end = len(ours) - after_ours, end - after_theirs
    # One equal message far back, such as "OK", is chance.
    is_alone = length == len(shared) == 1 and ours[our_end : our_end + 1] != theirs[their_end : their_end + 1]
    is_far_back = any(_is_answer(one) and not _is_incomplete(one) for one in stored[our_end:])
    if is_alone and is_far_back and not our_end == their_end == 1:
        return None
    return our_end - length, our_end, their_end


def _follow(
    stored: Sequence[Message], ours: list[Hashable], theirs: list[Hashable], at: int, known: int
) -> tuple[int, int]:
    """Goes on in both for as long as they agree."""
    while known < len(theirs) and at < len(ours):
        if ours[at] == theirs[known]:
            known += 1
        elif is_of_chat(stored[at]):
            break
        # Otherwise it is a service's message, which the client need not know.
        at += 1
    return at, known


def _after_gap(stored: Sequence[Message], ours: list[Hashable], rest: list[Hashable], at: int) -> int | None:
    """Where the rest ends in ours, if the client has only left some out, such as older turns or tool calls."""
    last = _latest_answer(stored, ours, rest[-1])
    # A system message that it has left out was meant for one turn.
    if last is None or last < at or stored[at].role in SYSTEM_ROLES:
        return None
    remaining = iter(ours[at:last])
    return last + 1 if all(essence in remaining for essence in rest[:-1]) else None


def _latest_answer(stored: Sequence[Message], ours: list[Hashable], essence: Hashable) -> int | None:
    return next((at for at in reversed(range(len(ours))) if ours[at] == essence and _is_answer(stored[at])), None)


def _after_unanswered(
    stored: Sequence[Message], given: Sequence[ChatMessage], ours: list[Hashable], theirs: list[Hashable], known: int
) -> News:
    """Messages that have no whole answer, and come again, are a retry. It replaces half an answer."""
    if not stored or known == len(given):
        return News(known)
    is_replaced = is_of_chat(last := stored[-1]) and (_is_incomplete(last) or _was_missed(last, given[known]))
    end = start = len(stored) - is_replaced
    while start and end - start < len(theirs) - known and not _is_reply(stored[start - 1]):
        start -= 1
    for first in range(start, end):
        if ours[first] == theirs[known] and ours[first:end] == theirs[known : known + end - first]:
            return News(known + end - first, last.version - 1 if is_replaced else None)
    return News(known)


def _was_missed(answer: Message, following: ChatMessage) -> bool:
    """A user can say the same twice, but a call has one result. If that comes again, its answer never arrived."""
    if following["role"] != "tool" or not _is_answer(answer):
        return False
    return all(call["id"] != following["tool_call_id"] for call in answer.shared_body.get("tool_calls") or ())


def _is_answer(message: Message) -> bool:
    return COMPLETION in message.shared_metadata


def _is_reply(message: Message) -> bool:
    """The model's or a service's, and not one that the client wrote."""
    return message.role == "assistant" and (_is_answer(message) or not is_of_chat(message))


def _is_incomplete(message: Message) -> bool:
    return bool(message.shared_metadata.get("incomplete"))


def _essence(message: ChatMessage) -> Hashable:
    """What survives a client's copying. They drop and add fields, trim text, and turn it into parts."""
    content = message.get("content")
    attachments = [part for part in content if part["type"] != "text"] if isinstance(content, list) else None
    return (
        message["role"],
        text_of(message).strip(),
        (attachments and to_json(attachments, sort_keys=True, checked=False)) or None,
        tuple(call["id"] for call in message.get("tool_calls") or ()),
        str(message.get("tool_call_id") or ""),
    )

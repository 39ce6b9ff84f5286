"""Compares a request's messages with the stored ones. A client may send only what is new, a window, or all.

Whatever it sends ends the history, word for word. The store keeps what precedes that, and what services wrote.
"""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from ctxwire.formats.neutral import Body
from ctxwire.formats.stored import Message
from ctxwire.proxy.chat.history.metadata import Reach, is_model_answer, is_of_chat, reach_of
from ctxwire.proxy.chat.history.steps import Step, stored_steps
from ctxwire.proxy.chat.history.window import spans_turns, window_start

# A retry is looked for among so many of the last requests that had no answer.
_MOST_FAILED_REQUESTS = 64
# A first message that has this share of its words in common with another is a mended form of it.
_MENDED_SHARE = 0.75
_COMPARED_WORDS = 200


class Reconciled(NamedTuple):
    """The history that the stored messages are to become."""

    messages: list[Message | Body]
    # So many of its last messages are what the client asks now.
    asked: int
    reach: Reach


def last_reach(stored: Sequence[Message]) -> Reach:
    return next((reach_of(message) for message in reversed(stored) if is_of_chat(message)), "unknown")


def reconcile(stored: Sequence[Message], given: Sequence[Step], *, is_whole: bool = False) -> Reconciled:
    """`stored` must be all messages, unless `given` has no answer and the last reach was not "whole"."""
    reach = last_reach(stored)
    if not (is_whole or reach == "whole" or any(step.role == "assistant" for step in given)):
        return with_retry(stored, given)
    steps = stored_steps(stored)
    history = given[: _end_of_history(steps, given)]
    own = _clients_steps(steps, given)
    if is_whole or (not history and reach == "whole" and _mends_first(own, given)):
        return _merge(steps, own, given, len(history), "whole")
    if not history:
        return _with_retry(steps, given)

    spans = spans_turns(given)
    start = window_start(own, history, reach, spans=spans)
    if start is None:
        # A client that sends only what is new may write an answer itself. Any other has replaced all.
        return _with_retry(steps, given) if reach == "alone" else _merge(steps, own, given, len(history), "unknown")
    if spans:
        reach = "window" if start else "whole"
    return _merge(steps, own[start:], given, len(history), reach)


def with_retry(stored: Sequence[Message], given: Sequence[Step]) -> Reconciled:
    """Appends the given steps, but for those that repeat a request with no whole answer. That hides its half answer."""
    last = stored[-1] if stored else None
    is_answered = last and last.role == "assistant" and is_model_answer(last) and not last.is_incomplete
    if is_answered and given and given[0].role != "tool":
        # Nothing can be a repeat, so nothing need be compared.
        asked = _messages_of(given)
        return Reconciled([*stored, *asked], len(asked), "alone")
    return _with_retry(stored_steps(stored), given)


def _with_retry(stored: Sequence[Step], given: Sequence[Step]) -> Reconciled:
    end = len(stored)
    if stored and given and is_of_chat(stored[-1].stored) and _never_arrived(stored[-1], given[0]):
        end -= 1
    earliest = end
    while earliest > 0 and end - earliest < len(given) and not _is_reply(stored[earliest - 1]):
        earliest -= 1

    wanted = [*stored, *given]
    requests = [at for at in range(earliest, end) if at == earliest or _begins_write(stored, at)]
    for start in requests[-_MOST_FAILED_REQUESTS:]:
        if all(old.words == new.words for old, new in zip(stored[start:end], given, strict=False)):
            wanted = [*stored[:end], *given[end - start :]]
            break
    asked = _messages_of(wanted[len(wanted) - len(given) :])
    # Every client's first request is alone, so that shows nothing.
    is_first = not any(step.role == "assistant" for step in stored[:end])
    return Reconciled(_messages_of(wanted), len(asked), "unknown" if is_first else "alone")


def _merge(
    stored: Sequence[Step], window: Sequence[Step], given: Sequence[Step], asked: int, reach: Reach
) -> Reconciled:
    """Puts the given steps in the place of the `window`. Those from `asked` on come after all that services wrote."""
    places = {id(step): place for place, step in enumerate(stored)}
    in_window = {id(step) for step in window}
    counterparts = _counterparts(window, given, asked)
    wanted: list[Step] = []
    # The stored steps before this place are dealt with.
    done = 0

    def keep_others_until(place: int) -> None:
        nonlocal done
        wanted.extend(step for step in stored[done:place] if id(step) not in in_window)
        done = max(done, place)

    keep_others_until(places[id(window[0])] if window else len(stored))
    for index, (step, counterpart) in enumerate(zip(given, counterparts, strict=True)):
        if index == asked:
            keep_others_until(len(stored))
        elif counterpart is not None:
            keep_others_until(places[id(counterpart)])
        # The stored one has what clients drop, such as signed reasoning.
        wanted.append(counterpart if counterpart is not None and counterpart.words == step.words else step)
    asked_now = _messages_of(wanted[len(wanted) - len(given[asked:]) :])
    keep_others_until(len(stored))
    return Reconciled(_messages_of(wanted), len(asked_now), reach)


def _counterparts(window: Sequence[Step], given: Sequence[Step], asked: int) -> list[Step | None]:
    """Returns for each given step the stored one that it repeats or replaces, if there is one."""
    answers: dict[Hashable, list[int]] = {}
    for place, step in enumerate(window):
        if step.role == "assistant":
            answers.setdefault(step.gist, []).append(place)
    found: list[Step | None] = []
    position = 0
    for index, step in enumerate(given):
        # After a deleted turn, the next answer shows where the client is.
        places = answers.get(step.gist, []) if index < asked else []
        later = bisect_left(places, position)
        if later < len(places):
            position = places[later]
        is_there = position < len(window) and window[position].role == step.role
        found.append(window[position] if is_there else None)
        position += is_there
    return found


def _end_of_history(stored: Sequence[Step], given: Sequence[Step]) -> int:
    """Returns the index after the last answer among the given steps, or 0 if there is none."""
    ends = [index + 1 for index, step in enumerate(given) if step.role == "assistant"]
    ends_with_answer = ends[-1:] == [len(given)]
    if ends_with_answer and not any(step.is_model_answer and step.gist == given[-1].gist for step in stored):
        # It is the client's own opening of the next answer, which may be the same each time.
        ends.pop()
    return ends[-1] if ends else 0


def _clients_steps(stored: Sequence[Step], given: Sequence[Step]) -> list[Step]:
    """Returns the steps that the client could have sent: its own, and those of services that it shows that it knows."""
    of_services = [step for step in stored if not is_of_chat(step.stored)]
    gists = {step.gist for step in given}
    known = {id(step) for step in of_services if step.gist in gists}
    if any(step.role == "user" and id(step) in known for step in of_services) and spans_turns(given):
        # A service has held the chat that the client is showing, so the client can edit that too.
        known |= {id(step) for step in of_services if _is_spoken(step)}
    return [step for step in stored if id(step) in known or is_of_chat(step.stored)]


def _is_spoken(step: Step) -> bool:
    return step.role in ("user", "assistant") and not any(piece.calls for piece in step.pieces)


def _mends_first(own: Sequence[Step], given: Sequence[Step]) -> bool:
    """Says whether a lone message is the first one again, or nearly."""
    if not own or len(given) != 1 or own[0].role != given[0].role:
        return False
    old, new = (step.text.split()[:_COMPARED_WORDS] for step in (own[0], given[0]))
    return own[0].words == given[0].words or (bool(new) and SequenceMatcher(a=old, b=new).ratio() >= _MENDED_SHARE)


def _never_arrived(last: Step, following: Step) -> bool:
    """Says whether the last step is half an answer, or one that the client cannot have had.

    A user can say the same twice, but a call has one result. If that comes again, the answer to it was lost.
    """
    if last.stored.is_incomplete:
        return True
    called = {call.id for piece in last.pieces for call in piece.calls}
    return following.role == "tool" and last.is_model_answer and following.pieces[0].call_id not in called


def _is_reply(step: Step) -> bool:
    """Says whether it is an answer of the model's or a service's, and not one that the client wrote."""
    return step.role == "assistant" and (step.is_model_answer or not is_of_chat(step.stored))


def _begins_write(stored: Sequence[Step], place: int) -> bool:
    return stored[place].stored.write_id != stored[place - 1].stored.write_id


def _messages_of(steps: Sequence[Step]) -> list[Message | Body]:
    return [message for step in steps for message in step.messages]

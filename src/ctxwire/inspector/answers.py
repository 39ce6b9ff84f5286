"""Pairs model calls with their answers. The log does not name the call, so order and request ids decide."""

from contextlib import aclosing
from typing import NamedTuple

from ctxwire.inspector.calls import Call
from ctxwire.inspector.rows import Row, Rows
from ctxwire.model.limits import WRITE_ID_LENGTH


class Outcome(NamedTuple):
    """What followed a call: the entries of its answer, or else the `other` call that the next answer is for."""

    answer: list[Row]
    other: Call | None = None


class Reading(NamedTuple):
    """The call in which the model first read a message, as far as the record shows."""

    call: Call | None
    # An answer that followed the message before that call, and has no call on record.
    unexplained: Row | None


async def outcome_of(call: Call, calls: list[Call], rows: Rows) -> Outcome:
    snapshot = call.snapshot
    answer = await _next_answer(snapshot.version, rows, past_users=False)
    behind = await call_behind(answer[0], calls, rows) if answer else None
    if behind is call:
        return Outcome(answer)
    if snapshot.request_id:
        # Requests that take no turn can overlap, and then others write between a call and its answer.
        own = await _next_answer(snapshot.version, rows, past_users=True, request=snapshot.request_id)
        if own and await call_behind(own[0], calls, rows) is call:
            return Outcome(own)
    return Outcome([], behind)


async def call_behind(answer: Row, calls: list[Call], rows: Rows) -> Call | None:
    """Returns the last call before an answer, unless someone spoke between them.

    If the answer's request made any calls, only that request's calls and messages count.
    """
    request = answer.entry.get("request")
    own = [call for call in calls if request and call.snapshot.request_id == request]
    earlier = [call for call in own or calls if call.snapshot.version < answer.version]
    if not earlier:
        return None
    last = earlier[-1]
    async with aclosing(rows.preceding(answer.version)) as preceding:
        async for row in preceding:
            if row.version <= last.snapshot.version:
                break
            counts = not own or row.entry.get("request") == request
            if counts and _is_spoken(row) and not _is_same_answer(answer, row):
                return None
    return last


async def first_reading(row: Row, calls: list[Call], rows: Rows) -> Reading:
    """Returns the call behind the first answer after a message. If there is none, the next call stands in."""
    later = [call for call in calls if call.snapshot.version >= row.version]
    answer = await _next_answer(row.version, rows, past_users=True)
    if not answer:
        return Reading(later[-1] if later else None, None)
    behind = await call_behind(answer[0], calls, rows)
    if behind and behind.snapshot.version >= row.version:
        return Reading(behind, None)
    return Reading(later[0] if later else None, answer[0])


async def _next_answer(version: int, rows: Rows, *, past_users: bool, request: str | None = None) -> list[Row]:
    """Returns the entries of the next answer. One from Responses has an entry for each of its items."""
    answer: list[Row] = []
    async with aclosing(rows.following(version)) as following:
        async for row in following:
            if answer and not _is_same_answer(answer[0], row):
                break
            if row.is_answer and request in (None, row.entry.get("request")):
                answer.append(row)
            elif _is_spoken(row) and not past_users:
                break
    return answer


def _is_spoken(row: Row) -> bool:
    return row.is_message and row.label in ("user", "assistant")


def _is_same_answer(answer: Row, row: Row) -> bool:
    return row.is_answer and row.id[:WRITE_ID_LENGTH] == answer.id[:WRITE_ID_LENGTH]

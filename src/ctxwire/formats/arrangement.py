"""Puts a prompt's messages in an order of roles that a provider takes.

A longer conversation gives the same arrangement and then more, so a provider's cache keeps hitting.
"""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ctxwire.formats.neutral import Attachment, Call, Format, NeutralMessage, Part, Text, Working, joined, said
from ctxwire.formats.repairs import CallIds
from ctxwire.model.messages import SYSTEM_ROLES

# What stands between two messages that may not be neighbours.
OPENING = said("user", "(start)")
_GO_ON = said("user", "(go on)")
_AFTER_RESULTS = said("assistant", "(results received)")
_ATTACHMENTS_FOLLOW = Text("(attached below)")
# A simple message needs no arranging if it has this role, after a message of that one.
_NEXT_SPEAKER = {None: "user", "user": "assistant", "assistant": "user"}


class Rules(NamedTuple):
    """What a format, or a family of models, allows."""

    format: Format
    # The ids of calls that it takes. With None they have Mistral's short form.
    call_ids: re.Pattern[str] | None
    # A later message may use an id again.
    repeated_ids: bool
    # A system message may stand anywhere. Otherwise there is one, at the start.
    free_systems: bool
    user_after_result: bool
    attachments_in_results: bool


class Arranged(NamedTuple):
    """The messages of an arranged prompt, and for each the indexes of the given messages that it is made of."""

    messages: list[NeutralMessage]
    members: list[list[int]]


def arrange(messages: Sequence[NeutralMessage], rules: Rules) -> Arranged:
    """Each of `messages` must be `sendable`, and each call must be followed by its result."""
    arrangement = _Arrangement(rules)
    # An application may store its greeting first. The instructions after that are still the opening ones.
    first_question = next((index for index, each in enumerate(messages) if each.role == "user"), len(messages))
    greetings = []
    for index, message in enumerate(messages[:first_question]):
        if message.role in SYSTEM_ROLES:
            arrangement.add_instructions(message, index)
        else:
            greetings.append(index)
    arrangement.add_all(messages, greetings)
    arrangement.add_all(messages, range(first_question, len(messages)))
    return arrangement.finish()


class _Arrangement:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._ids = CallIds(rules.call_ids)
        self._messages: list[NeutralMessage] = []
        self._members: list[list[int]] = []
        # All of the messages that become one, by the place of the first.
        self._runs: dict[int, list[NeutralMessage]] = {}
        self._last_role: str | None = None
        # For each id as it was given, the new ids of the calls that wait for a result.
        self._waiting: dict[str, deque[str]] = {}
        # These were taken out of results, and follow the last of them.
        self._moved: list[Part] = []

    def add_instructions(self, message: NeutralMessage, index: int) -> None:
        if message.is_empty:
            return
        if message.role != "system" and not self._rules.free_systems:
            message = replace(message, role="system")
        if self._messages and not self._rules.free_systems:
            self._join_last(message, [index])
        else:
            self._messages.append(message)
            self._members.append([index])

    def add_all(self, messages: Sequence[NeutralMessage], indexes: Iterable[int]) -> None:
        for index in indexes:
            message = messages[index]
            if message.is_simple and message.role == _NEXT_SPEAKER.get(self._last_role):
                self._messages.append(message)
                self._members.append([index])
                self._last_role = message.role
            else:
                self._add(message, index)

    def finish(self) -> Arranged:
        self._add_moved_attachments()
        for place, run in self._runs.items():
            self._messages[place] = joined(run)
        return Arranged(self._messages, self._members)

    def _add(self, message: NeutralMessage, index: int) -> None:
        role = message.role
        if role == "tool":
            self._append(self._as_result(message), [index])
            return
        self._add_moved_attachments()
        if role == "user":
            self._add_spoken(message, [index])
        elif role == "assistant":
            self._add_answer(message, index)
        elif message.is_empty:
            return
        elif self._rules.free_systems:
            self._append(message, [index])
        else:
            # Moving it to the start would change the cached prefix.
            self._add_spoken(said("user", f"<system>\n{message.text}\n</system>"), [index])

    def _add_answer(self, message: NeutralMessage, index: int) -> None:
        if not message.is_plain:
            if self._is_empty_here(message):
                return
            if self._rules.repeated_ids:
                self._ids = CallIds(self._rules.call_ids)
            message = message.with_parts(map(self._with_new_id, message.parts))
            has_thinking = any(each.native.format == "anthropic" for each in message.workings if each.is_reasoning)
            if self._last_role == "assistant" and has_thinking and not self._is_paused():
                # Claude's reasoning must begin its message.
                self._append(_GO_ON, [])
        if self._last_role is None:
            self._append(OPENING, [])
        if self._last_role == "assistant" and self._rules.format == "responses" and self._has_workings(message):
            # There, reasoning belongs to the items of its own answer alone.
            self._append(message, [index])
        else:
            self._add_spoken(message, [index])

    def _is_paused(self) -> bool:
        """Says whether the last message ends amid Claude's own tools, so that the next is the rest of it."""
        last = self._last_run()[-1].parts[-1]
        return isinstance(last, Working) and not last.is_reasoning and last.native.format == "anthropic"

    def _has_workings(self, message: NeutralMessage) -> bool:
        """Says whether the message, or the one before it, has any in this format."""
        workings = [working for each in (*self._last_run(), message) for working in each.workings]
        return any(working.native.format == self._rules.format for working in workings)

    def _is_empty_here(self, message: NeutralMessage) -> bool:
        """A step of a provider's own tool is nothing to another."""
        own = self._rules.format
        parts = (part for part in message.parts if not isinstance(part, Working) or part.native.format == own)
        return message.with_parts(parts).is_empty

    def _add_spoken(self, message: NeutralMessage, members: list[int]) -> None:
        if message.role == self._last_role:
            self._join_last(message, members)
            return
        if self._last_role == "tool" and message.role == "user" and not self._rules.user_after_result:
            self._append(_AFTER_RESULTS, [])
        self._append(message, members)

    def _with_new_id(self, part: Part) -> Part:
        if not isinstance(part, Call):
            return part
        new_id = self._ids.new_id(part.id)
        self._waiting.setdefault(part.id, deque()).append(new_id)
        return part if new_id == part.id else part._replace(id=new_id)

    def _as_result(self, message: NeutralMessage) -> NeutralMessage:
        waiting = self._waiting.get(message.call_id)
        new_id = waiting.popleft() if waiting else message.call_id
        if new_id != message.call_id:
            message = replace(message, call_id=new_id)
        if self._rules.attachments_in_results or not message.attachments:
            return message
        self._moved += [Text(f"Attached to the result of the call {new_id}:"), *message.attachments]
        texts = [part for part in message.parts if not isinstance(part, Attachment)]
        return message.with_parts([*texts, _ATTACHMENTS_FOLLOW])

    def _add_moved_attachments(self) -> None:
        if self._moved:
            self._add_spoken(NeutralMessage("user", tuple(self._moved)), [])
            self._moved = []

    def _append(self, message: NeutralMessage, members: list[int]) -> None:
        self._messages.append(message)
        self._members.append(members)
        self._last_role = message.role

    def _join_last(self, message: NeutralMessage, members: list[int]) -> None:
        self._runs.setdefault(len(self._messages) - 1, self._messages[-1:]).append(message)
        self._members[-1] += members

    def _last_run(self) -> list[NeutralMessage]:
        return self._runs.get(len(self._messages) - 1) or self._messages[-1:]

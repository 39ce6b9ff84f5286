"""One prompt, ready to be rendered in each format."""

from collections.abc import Sequence
from typing import NamedTuple

from ctxwire.errors import InvalidInput
from ctxwire.formats.anthropic import renderer as anthropic
from ctxwire.formats.anthropic.renderer import AnthropicRequest
from ctxwire.formats.arrangement import Arranged, arrange
from ctxwire.formats.chat import renderer as chat
from ctxwire.formats.neutral import Attachment, Body, NeutralMessage
from ctxwire.formats.reader import check_content, check_shape, read
from ctxwire.formats.repairs import sendable
from ctxwire.formats.responses import renderer as responses
from ctxwire.formats.responses.renderer import ResponsesRequest
from ctxwire.formats.target import Family


def arrange_for_chat(messages: Sequence[NeutralMessage], family: Family) -> Arranged:
    """Chat is the strictest of the formats, so a prompt is counted as it is arranged for that."""
    return arrange(messages, chat.rules_for(family))


class Setting(NamedTuple):
    """What rendering must know of a prompt beside its messages."""

    family: Family = "unnamed"
    # So many messages will begin the next turn's prompt too. It is 0 if all of them will.
    stable: int = 0
    marks_in_tools: int = 0
    # The index of each message whose last attachments may not be left out, with their number.
    required: Sequence[Sequence[int]] = ()


class Rendering:
    """The messages of a prompt.

    Attributes:
        chat: They are rendered for Chat Completions. The caller may change this list, and the other formats follow.
        chat_fault: Why that list lacks a required attachment, if it does.
    """

    def __init__(self, messages: Sequence[NeutralMessage], setting: Setting, arranged: Arranged | None = None) -> None:
        """`arranged` is what `arrange_for_chat` gives, if the caller has that already."""
        self.setting = setting
        self._messages = messages
        self._required = [each for index, count in setting.required for each in messages[index].attachments[-count:]]
        self._arranged = arranged or arrange_for_chat(messages, setting.family)
        self.chat, self.chat_fault = self._render_chat()

    @classmethod
    def of_chat(cls, messages: list[Body]) -> "Rendering":
        """Returns a prompt that is rendered for Chat Completions already."""
        rendering = cls([], Setting())
        rendering.chat = messages
        return rendering

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rendering) and self.chat == other.chat

    def __repr__(self) -> str:
        return repr(self.chat)

    def anthropic(self) -> AnthropicRequest:
        messages, required = self._current()
        stable = self.setting.stable if messages is self._messages else 0
        return anthropic.render(messages, required, stable=stable, marks_in_tools=self.setting.marks_in_tools)

    def responses(self) -> ResponsesRequest:
        return responses.render(*self._current(), self.setting.family)

    def _render_chat(self) -> tuple[list[Body], str | None]:
        arranged = self._arranged.messages
        return chat.render(arranged, self.setting.family, self._required, marks_in_tools=self.setting.marks_in_tools)

    def _current(self) -> tuple[Sequence[NeutralMessage], list[Attachment]]:
        """Returns the messages and their required attachments.

        It reads again those that the caller has changed in `chat`. The others keep what chat cannot say.
        """
        untouched, _ = self._render_chat()
        if self.chat == untouched:
            return self._messages, self._required
        messages: list[NeutralMessage] = []
        required = self._required.copy()
        position = 0
        for body in self.chat:
            try:
                position = untouched.index(body, position) + 1
            except ValueError:
                changed = _read_given(body)
                messages += changed
                required += [attachment for message in changed for attachment in message.attachments]
            else:
                messages += [self._messages[index] for index in self._arranged.members[position - 1]]
        _check_pairs(messages)
        return messages, required


def _read_given(body: Body) -> list[NeutralMessage]:
    format = check_shape(body)
    check_content(body, format)
    return [sendable(message) for message in read(body, format)]


def _check_pairs(messages: Sequence[NeutralMessage]) -> None:
    waiting = 0
    for message in messages:
        if message.role == "tool" and not waiting:
            raise InvalidInput(f"The tool result for {message.call_id!r:.80} does not follow its call.")
        if message.role != "tool" and waiting:
            break
        waiting += -1 if message.role == "tool" else len(message.calls)
    if waiting:
        raise InvalidInput("A tool call is not followed by its result.")

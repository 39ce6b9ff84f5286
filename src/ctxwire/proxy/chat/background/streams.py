"""Streams a response in the background from any process, at any time, with the same numbers for the same events.

So the text is cut into deltas by a rule, and not as it arrived. It comes first, and the other items after it.
"""

import re
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from itertools import count

from ctxwire.asgi.problems import for_openai, problem_of
from ctxwire.errors import CtxwireError
from ctxwire.formats.answers.words import words_of
from ctxwire.formats.neutral import Body
from ctxwire.proxy.chat.background.progress import Progress, Tracked
from ctxwire.proxy.chat.dialects.gist import message_of
from ctxwire.proxy.chat.dialects.responses import events
from ctxwire.proxy.chat.dialects.responses.items import message_item
from ctxwire.proxy.http import sse
from ctxwire.redaction.aliases import without_tags

# A delta is a word with the space after it. Some scripts have no spaces, so a long word is several.
_DELTA = re.compile(r"\S{1,12}\s?|\s")
_WHOLE_DELTA = re.compile(r"\S{0,12}\s|\S{12}(?=\S)")


async def stream(tracked: Tracked, progress: Progress, starting_after: int) -> AsyncGenerator[bytes, None]:
    """Yields the events whose `sequence_number` is above `starting_after`."""
    writer = _Writer(tracked.id.name, starting_after)
    yield writer.begin(progress.response)
    try:
        if progress.after is not None:
            async with aclosing(tracked.conversation.follow(after=progress.after, until_idle=True)) as followed:
                text = ""
                # Chunks after the first answer's end are another's.
                is_ours = True
                async for event in followed:
                    is_ours &= event.kind != "discard" and not (event.message and event.message.draft_id)
                    if is_ours and event.kind == "chunk":
                        text += event.text
                        yield writer.words(text, _WHOLE_DELTA)
            progress = await tracked.ended()
    except CtxwireError as error:
        # It has no number, since it is no part of the response. The client can come back for the rest.
        details = for_openai(problem_of(error))["error"]
        yield sse.typed_event({**details, "type": "error", "error": details})
        return
    yield writer.end(progress)


class _Writer:
    def __init__(self, seed: str, starting_after: int) -> None:
        self._seed = seed
        self._starting_after = starting_after
        self._sequence = count()
        # The characters that are in deltas so far.
        self._length = 0

    def begin(self, response: Body) -> bytes:
        return self._write(events.beginning(response | {"output": [], "error": None}))

    def words(self, text: str, delta: re.Pattern[str]) -> bytes:
        """`text` is all of the answer so far."""
        written: list[Body] = []
        while found := delta.match(text, self._length):
            if not self._length:
                written += events.opening(message_item("", self._seed), 0)
            written.append(events.delta(message_item(found[0], self._seed), 0))
            self._length = found.end()
        return self._write(written)

    def end(self, progress: Progress) -> bytes:
        text = without_tags(words_of([message_of(progress.answer)])) if progress.answer else ""
        written = self.words(text, _DELTA)
        last = events.closing(message_item(text, self._seed), 0) if text else []
        others = [item for item in progress.response["output"] if not (text and item["type"] == "message")]
        for index, item in enumerate(others, start=1 if text else 0):
            last += events.events_of(item, index)
        return written + self._write([*last, events.ending(progress.response)]) + sse.END_MARK

    def _write(self, given: Iterable[Body]) -> bytes:
        numbered = [event | {"sequence_number": next(self._sequence)} for event in given]
        return b"".join(sse.typed_event(event) for event in numbered if event["sequence_number"] > self._starting_after)

"""Which lines of a log explain which: continuations, headings, and the lines that others are indented under."""

import re
from collections import Counter
from collections.abc import Iterator

from ctxwire.compression.text.stacks import Stacks, indentation

_HEADING = re.compile(
    r"\s{0,4}(?:[=_#*-]{3,}(?!>)|● |\d{1,3}\) |(?:FAIL|ERROR): |not ok |Traceback |error(?:\[\w+\])?: )"
).match
_DETAIL = re.compile(r"\b(?:hint|detail|note|help): ", re.IGNORECASE).search
_SETTING = re.compile(r"[ -]*[A-Za-z][\w -]{0,30}: ").match
_FRAME_OF_A_TEST = re.compile(r"[\w./-]+\.\w+:\d+:(?: in \w+)?").fullmatch

# How far each search goes, in lines. These bound the time that one line can take.
_SECTION_LINES = 80
# A heading's section may be long, with whole functions quoted in it.
_HEADING_STRETCH = 5
_LONGEST_SECTION = _HEADING_STRETCH * _SECTION_LINES
# A heading within so many lines is still part of the title, and does not end the section.
_TITLE_LINES = 2
_LINES_AFTER = 11
_LINES_BEFORE = 7
_RECORD_REACH = 40
_MOST_OWN_FRAMES = 8
# Only the start of a long line is searched for these.
_DETAIL_WIDTH = 150
_TEST_FRAME_WIDTH = 200

# How much another line helps to understand one, from 0 to 1. It is multiplied by its fading for each step further off.
# The rest of the same message helps the most, and a line that merely stands near helps the least.
_CONTINUATION = 0.9
_CONTINUATION_FADING = 0.93
_ERROR_OF_FRAME = 0.9
_INTRODUCTION = 0.8
_PARENT = 0.8
_PARENT_FADING = 0.95
_TEST_FRAME = 0.8
_TEST_FRAME_FADING = 0.8
_OWN_FRAME = 0.8
_OWN_FRAME_FADING = 0.75
_PLACE_OF_ERROR = 0.7
_HEADING_ABOVE = 0.6
_SAME_RECORD = 0.6
_SAME_RECORD_FADING = 0.97
_LATER_LINE = 0.55
_LATER_LINE_FADING = 0.8
_EARLIER_LINE = 0.5
_EARLIER_LINE_FADING = 0.75

# A line that begins as many lines do is most likely just the next routine event, and helps less.
_OPENING_LENGTH = 7
_MOST_NOVEL_OPENINGS = 15
_ROUTINE_FACTOR = 0.4


class Structure:
    """This finds how a log's lines belong together. Each method takes and returns the numbers of lines."""

    def __init__(self, lines: list[str], stacks: Stacks) -> None:
        self._lines = lines
        self._stacks = stacks
        self._openings = Counter([line[:_OPENING_LENGTH] for line in lines])

    def is_heading(self, at: int) -> bool:
        """Returns whether the line begins a section, as the name of a failed test does."""
        return bool(_HEADING(self._lines[at]))

    def section_after(self, at: int) -> Iterator[int]:
        """Yields the lines that stand under this one, up to the next heading."""
        length = _SECTION_LINES
        has_begun = False
        for later in range(at, min(at + _LONGEST_SECTION, len(self._lines))):
            if self.is_heading(later):
                if has_begun:
                    return
                length *= _HEADING_STRETCH
            elif later > at + _TITLE_LINES or self._stacks.is_frame(later):
                has_begun = True
            if later > at + length:
                return
            if later > at:
                yield later

    def message_after(self, at: int) -> list[int]:
        """Returns the next line, if this one only announces an error."""
        announces = self.is_heading(at) or self._lines[at].endswith(":")
        is_message = at + 1 < len(self._lines) and not (self._stacks.is_frame(at + 1) or self.is_heading(at + 1))
        return [at + 1] if announces and is_message else []

    def heading_over(self, at: int) -> int | None:
        """Returns the nearest heading above the line, if there is one within reach."""
        above = range(at - 1, max(at - _SECTION_LINES, -1), -1)
        return next(filter(self.is_heading, above), None)

    def neighbours(self, at: int) -> Iterator[tuple[int, float]]:
        """Yields the lines around this one, each with how much it helps to understand it."""
        indent = indentation(self._lines[at])
        continues = not self._stacks.is_frame(at)
        below = range(at + 1, len(self._lines))
        for step, later in enumerate(below[:_LINES_AFTER]):
            continues = continues and not self._stacks.is_frame(later) and self._continues(later, indent)
            if continues:
                yield later, _CONTINUATION * _CONTINUATION_FADING**step
            else:
                yield later, _LATER_LINE * _LATER_LINE_FADING**step * self.novelty(later)
        above = range(at - 1, -1, -1)
        for step, earlier in enumerate(above[:_LINES_BEFORE]):
            if step == 0 and self._lines[earlier].endswith(":"):
                yield earlier, _INTRODUCTION
            else:
                yield earlier, _EARLIER_LINE * _EARLIER_LINE_FADING**step * self.novelty(earlier)

    def relatives(self, at: int) -> Iterator[tuple[int, float]]:
        """Yields the lines that explain this one from further away, each with how much it helps."""
        for rank, parent in enumerate(self._parents(at)):
            yield parent, _PARENT * _PARENT_FADING**rank
        heading = self.heading_over(at)
        if heading is not None:
            yield heading, _HEADING_ABOVE
        if self.is_heading(at):
            frames = [
                line for line in self.section_after(at) if _FRAME_OF_A_TEST(self._lines[line][:_TEST_FRAME_WIDTH])
            ]
            for rank, frame in enumerate(frames):
                yield frame, _TEST_FRAME * _TEST_FRAME_FADING**rank
        if _SETTING(self._lines[at]):
            for line in self._same_record(at):
                yield line, _SAME_RECORD * _SAME_RECORD_FADING ** abs(line - at)
        yield from self._relatives_in_trace(at)

    def novelty(self, at: int) -> float:
        """Returns 1 for a line that stands out, and less for a frame or a routine event."""
        if self._stacks.is_frame(at) or self._openings[self._lines[at][:_OPENING_LENGTH]] > _MOST_NOVEL_OPENINGS:
            return _ROUTINE_FACTOR
        return 1

    def _relatives_in_trace(self, at: int) -> Iterator[tuple[int, float]]:
        """Yields a frame's error, or an error's frames."""
        if self._stacks.is_frame(at):
            error = self._stacks.error_of(at)
            if error is not None:
                yield error, _ERROR_OF_FRAME
            return
        for place in self._stacks.places(at):
            yield place, _PLACE_OF_ERROR
        for rank, frame in enumerate(self._stacks.own_frames(at)[:_MOST_OWN_FRAMES]):
            for line in [frame, *self._stacks.function_line(frame)]:
                yield line, _OWN_FRAME * _OWN_FRAME_FADING**rank

    def _continues(self, at: int, indent: int) -> bool:
        """Returns whether the line goes on with the message that began at that indentation."""
        before = self._lines[at - 1]
        line = self._lines[at]
        # pytest begins each line of an error with an E.
        is_marked = line[:4] == before[:4] == "E   " or bool(_DETAIL(line[:_DETAIL_WIDTH]))
        return is_marked or indentation(line) > indent or before.endswith(":")

    def _same_record(self, at: int) -> Iterator[int]:
        """Yields the other settings at this one's depth, until its name comes round again."""
        indent = indentation(self._lines[at])
        name = self._lines[at].partition(":")[0]
        for step in (-1, 1):
            stop = min(max(at + _RECORD_REACH * step, -1), len(self._lines))
            for line in range(at + step, stop, step):
                text = self._lines[line]
                depth = indentation(text)
                if depth < indent:
                    break
                if depth == indent and _SETTING(text):
                    if text.partition(":")[0] == name:
                        break
                    yield line

    def _parents(self, at: int) -> Iterator[int]:
        """Yields the lines that this one is indented under, the innermost first."""
        indent = indentation(self._lines[at])
        for above in range(at - 1, max(at - _LONGEST_SECTION, -1), -1):
            if not indent:
                return
            depth = indentation(self._lines[above])
            if depth < indent:
                indent = depth
                yield above

"""Reads stack traces: which error a frame belongs to, where it was raised, and which frames are the program's own."""

import re
from functools import cache
from itertools import takewhile

_FRAME = re.compile(
    r"""\s+(?:at\ \S|File\ "|from\ \S+:\d|\S+\.\w{1,4}:\d+(?:\ \+0x\w+)?$|\.\.\.\ \d+\ (?:more|common|trimmed))
      | \s*\#\d+\ +\S | \s+\d+:\ +(?:0x|[\w<]+::) | at\ \S+\(""",
    re.VERBOSE,
).match
_LIBRARY = re.compile(
    r"at (?:[\w.@]+/)?(?:java|javax|jdk|sun|scala|kotlin|System|Microsoft|junit|org\.(?:junit|testng))\.|node:|"
    r"node_modules|-packages/|/lib/python|<frozen|/src/(?:runtime|testing)/|/rustc/|/usr/(?:include|lib|share)/|"
    r"/\.cargo/|/gems/|/vendor/|/pkg/mod/|\.\.\. \d|<anonymous>\)|\(Native Method|^\s+\d+: "
).search
_PLACE = re.compile(r"\w\.[a-z]{1,5}(?::|\(|\", line | on line |:line )\d").search
_BARE_PLACE = re.compile(r"\s+(?:at )?\S+\.(?:go|rs):\d").match
_PACKAGE = re.compile(r"\s+at (?:[\w.@]+/)?((?:[a-z]\w*\.){2}|\w+)(?=[\w.$<>`]*\()|.*?([\w.@/-]+)/").match
_LEADING = re.compile(
    r"(?<![\w.:/-])(?:(?:/[\w.@+-]{1,60}){2,}(?=/[\w.@+-]+/[\w.-]+\.\w)|(?:[a-z]\w{0,30}\.){2,8}(?=[A-Z][a-z]))"
)

# A trace is followed for this many lines, and each line is read for this many characters. That bounds the time.
DEEPEST_TRACE = 300
_WIDEST = 300
_WIDEST_INDENT = 80
_WIDEST_PYTHON_MARGIN = 40
# A compiler names the caller within this many lines before an error in a header.
_CALLER_REACH = 39
# Other programs name the place just before or after the error. These are the steps to it, the likeliest first.
_STEPS_TO_PLACE = (-1, 1, 2, -2, 3, 4, -3, 5, 6)
# Before the frames, a message may run over a few lines. Test runners also quote the source there, indented.
_MOST_MESSAGE_LINES = 4
_MOST_QUOTED_LINES = 15
# So many frames in a row from one package, at the point of the error, are taken for a library's.
_LIBRARY_RUN = 3


class Stacks:
    """This finds the stack traces among a log's lines. Each method takes and returns the numbers of lines."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._frames = cache(self._find_frames)

    def is_frame(self, at: int) -> bool:
        """Returns whether there is such a line, and it is a frame of a trace."""
        return 0 <= at < len(self._lines) and bool(_FRAME(self._lines[at]))

    def is_library(self, at: int) -> bool:
        """Returns whether the line names a place in a runtime or an installed package."""
        return bool(_LIBRARY(self._lines[at][:_WIDEST]))

    def places(self, at: int) -> list[int]:
        """Returns where the line's error was raised and where the program's own code met it, the more telling first."""
        frames = self._frames(at)
        if frames:
            raised = frames[0]
            own = self.own_frames(at)[:1]
            places = [*own, raised] if self.is_library(raised) else [raised, *own]
            return list(dict.fromkeys(places))
        if self._is_own_place(at):
            return []
        steps = range(-1, -_CALLER_REACH - 1, -1) if self.is_library(at) else _STEPS_TO_PLACE
        for step in steps:
            line = at + step
            if 0 <= line < len(self._lines) and self._is_own_place(line) and not self.is_frame(line):
                return [line]
        return []

    def function_line(self, frame: int) -> list[int]:
        """Returns the line above the frame if that names its function, as in Go and Rust."""
        return [frame - 1] if frame and _BARE_PLACE(self._lines[frame]) else []

    def own_frames(self, at: int) -> list[int]:
        """Returns the frames of the line's error that are the program's own, the nearest to the error first."""
        frames = [frame for frame in self._frames(at) if not self.is_library(frame)]
        if not frames:
            return []
        packages = _packages([self._lines[frame][:_WIDEST] for frame in frames])
        run = len(list(takewhile(packages[0].__eq__, packages)))
        return frames[run:] + frames[:run] if run >= _LIBRARY_RUN else frames

    def error_of(self, frame: int) -> int | None:
        """Returns the line that the frame's trace reports. Python prints it below, and most others above."""
        step = 1 if self._is_python(frame) else -1
        indent = self._indent(frame)
        for at in self._onward(frame, step):
            if not self.is_frame(at) and self._indent(at) < max(indent, 1):
                return at
        return None

    def _find_frames(self, at: int) -> list[int]:
        """Returns the frames of the error on this line, from where it was raised outwards."""
        indent = self._indent(at)
        above = takewhile(lambda line: self._indent(line) > indent, self._onward(at, -1))
        frames = list(filter(self._is_python, above))
        if frames:
            return frames
        for passed, line in enumerate(self._onward(at, 1)):
            if self._is_python(line):
                break
            if self.is_frame(line):
                frames.append(line)
            elif frames:
                # A function's name may stand between two frames.
                if not self.is_frame(line + 1) or ": " in self._lines[line]:
                    break
            elif passed >= _MOST_QUOTED_LINES or (passed >= _MOST_MESSAGE_LINES and self._indent(line) <= indent):
                break
        return frames

    def _onward(self, at: int, step: int) -> range:
        """Returns the lines above or below this one that its trace could reach, the nearest first."""
        stop = min(max(at + step * DEEPEST_TRACE, -1), len(self._lines))
        return range(at + step, stop, step)

    def _is_python(self, at: int) -> bool:
        return self._lines[at][:_WIDEST_PYTHON_MARGIN].lstrip(" |").startswith('File "')

    def _is_own_place(self, at: int) -> bool:
        return bool(_PLACE(self._lines[at][:_WIDEST])) and not self.is_library(at)

    def _indent(self, at: int) -> int:
        return indentation(self._lines[at])


def abridged(frame: str) -> str:
    """Returns the frame without its leading folders and packages, which say the least."""
    return _LEADING.sub("…", frame.strip())


def indentation(line: str) -> int:
    """Returns how many columns of white space the line begins with."""
    start = line[:_WIDEST_INDENT].expandtabs(4)
    return len(start) - len(start.lstrip())


def _packages(frames: list[str]) -> list[str]:
    """Returns each frame's package. That of a path reaches to the first folder in which the frames differ."""
    paths = [(match[1] or match[2]).split("/") if match else [""] for match in map(_PACKAGE, frames)]
    shared = 0
    for folders in zip(*paths, strict=False):
        if len(set(folders)) > 1:
            break
        shared += 1
    return ["/".join(path[: shared + 1]) for path in paths]

"""Output for people and for programs. Stored text never acts on the terminal."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, TextColumn, TimeElapsedColumn

from ctxwire.assembly.prompt import Snapshot
from ctxwire.conversation.prompts.reports import tally
from ctxwire.inspector.safe_text import visible


def say(*pieces: str | tuple[str, str]) -> None:
    """Prints one line. Each piece is a text, or a text and its colour."""
    line = "".join(map(_styled, pieces)).rstrip(" ")
    # A character that the terminal's encoding lacks is spelled out.
    encoding = sys.stdout.encoding or "utf-8"
    typer.echo(line.encode(encoding, "backslashreplace").decode(encoding))


def _styled(piece: str | tuple[str, str]) -> str:
    if isinstance(piece, str):
        return visible(piece)
    text, colour = piece
    return typer.style(visible(text), fg=colour)


def say_block(text: str, indent: int) -> None:
    """Prints a text behind a margin, so that none of its lines can pass for one of the program's."""
    for line in visible(text).split("\n"):
        say((" " * indent + "│ ", "bright_black"), line)


def say_json(value: object) -> None:
    typer.echo(visible(json.dumps(value, indent=2, ensure_ascii=False)).encode())


def count_of(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def outcomes_of(snapshot: Snapshot) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in tally(snapshot).items() if count) or "0 kept"


@contextmanager
def progress(doing: str, total: int | None = None, *, wanted: bool = True) -> Iterator[Callable[[int], None]]:
    """Shows a bar on standard error, if that is a terminal. Yields the function that advances it."""
    with _bar(TextColumn(doing), BarColumn(), MofNCompleteColumn(), wanted=wanted) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda steps: bar.advance(task, steps)


@contextmanager
def waiting(doing: str) -> Iterator[None]:
    """Shows a moving bar on standard error, if that is a terminal, for work that has no steps to count."""
    with _bar(TextColumn(doing), BarColumn()) as bar:
        bar.add_task(doing, total=None)
        yield


def _bar(*columns: ProgressColumn, wanted: bool = True) -> Progress:
    console = Console(stderr=True)
    is_shown = wanted and console.is_terminal
    return Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False, disable=not is_shown
    )

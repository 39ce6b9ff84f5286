"""What each kind of payload must provide in order to be shortened."""

from typing import Protocol

from ctxwire.compression.hints import Hints, Outline
from ctxwire.compression.page import Lines, Page


class Digest(Protocol):
    """A digest is a payload that has been read and scored against a query."""

    def outline(self) -> Outline:
        """Returns what a model needs to see in order to give hints."""

    def fill(self, page: Page, hints: Hints) -> None:
        """Offers the payload's lines to the page, the most useful first."""

    def render(self, lines: Lines) -> str:
        """Joins the lines that the page took into one text."""

    def omitted(self, lines: Lines) -> str:
        """Says what the lines leave out, such as "3 of 9 lines". The answer is longest when there are no lines."""

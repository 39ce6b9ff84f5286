"""Keeps a prompt's attachments within what providers take in one request, whatever room its budget has."""

from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.timeline.units import Item
from ctxwire.formats.attachments import without_attachments
from ctxwire.formats.costs import MessageCounter
from ctxwire.formats.neutral import Attachment

# As base64 this is 20 MB, which is Gemini's limit. Anthropic's is 32 MB, and OpenAI's is higher.
_MOST_BYTES = 15 * 10**6
# Anthropic takes 100 images, but only 20 if one has a side of more than 2,000 pixels.
_MOST_ATTACHMENTS = 100
_MOST_IF_LARGE = 20
_LARGE_PIXELS = 2000


def limit_attachments(layout: Layout, counter: MessageCounter) -> None:
    """Puts a note in place of the oldest that are too many. The newest write's stay, whatever their size."""
    load = _Load()
    for index in reversed([index for index, slot in enumerate(layout.slots) if not slot.message.is_plain]):
        slot = layout.slots[index]
        if not isinstance(slot, Item) or slot.source is None:
            continue
        attachments = slot.message.attachments
        kept = 0
        for attachment in reversed(attachments):
            if load.add(attachment) or kept < slot.required_attachments:
                kept += 1
        if kept < len(attachments):
            shortened = slot.changed(without_attachments(slot.message, len(attachments) - kept), counter)
            layout.slots[index] = shortened
            layout.shortened[slot.source.version] = shortened


class _Load:
    def __init__(self) -> None:
        self._bytes = 0
        self._count = 0
        self._most = _MOST_ATTACHMENTS

    def add(self, attachment: Attachment) -> bool:
        """Returns whether the request is still within its limits."""
        self._count += 1
        measure = attachment.measure
        if measure:
            self._bytes += measure.size
            if max(measure.width, measure.height) > _LARGE_PIXELS:
                self._most = _MOST_IF_LARGE
        return self._bytes <= _MOST_BYTES and self._count <= self._most

"""Makes a span for each of a conversation's calls to its store."""

from contextlib import AbstractContextManager

from opentelemetry.trace import Span, SpanKind

from ctxwire.storage.backend import Backend, Page, Read, Receipt, Write
from ctxwire.telemetry.spans import span


def store_span(operation: str, conversation_id: str | None = None) -> AbstractContextManager[Span | None]:
    return span(f"ctxwire.store.{operation}", conversation_id, SpanKind.CLIENT)


class TracedBackend:
    """Wraps a backend's reads and writes of one conversation in spans."""

    def __init__(self, backend: Backend, conversation_id: str) -> None:
        self._backend = backend
        self._conversation_id = conversation_id

    async def write(self, name: str, write: Write) -> Receipt:
        with store_span("write", self._conversation_id) as call:
            receipt = await self._backend.write(name, write)
            if call:
                call.set_attribute("ctxwire.version", receipt.version)
                call.set_attribute("ctxwire.entries", len(write.entries))
                call.set_attribute("ctxwire.replayed", receipt.write_id != write.id)
            return receipt

    async def read(self, name: str, read: Read) -> Page | None:
        with store_span("read", self._conversation_id) as call:
            page = await self._backend.read(name, read)
            if call:
                call.set_attribute("ctxwire.version", page.head["version"] if page else 0)
                call.set_attribute("ctxwire.entries", len(page.entries) if page else 0)
            return page

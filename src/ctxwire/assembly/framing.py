"""The message that holds documents and says what was left out."""

import html
import re
from collections.abc import Sequence

from ctxwire.model.header import Document
from ctxwire.model.messages import ChatMessage

_DELIMITER = re.compile(r"<(?=\s*+/?\s*+document)", re.IGNORECASE)


def frame(document: Document) -> str:
    """The document as text that cannot close its own frame."""
    text = _DELIMITER.sub("&lt;", document.text)
    return f'<document id="{html.escape(document.id)}">\n{text}\n</document>'


def context_message(documents: Sequence[Document], omitted_messages: int, omitted_documents: int) -> list[ChatMessage]:
    """One message, or none if there is nothing to say. Never a system message: documents are not orders."""
    lines = list(map(frame, documents))
    counts = {"message": omitted_messages, "document": omitted_documents}
    if omitted := [f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count]:
        lines.append(f"[{' and '.join(omitted)} omitted]")
    return [{"role": "user", "content": "\n".join(lines)}] if lines else []

"""Converts between Pydantic AI's texts and files, and the parts of a message."""

from collections.abc import Sequence
from typing import Any, get_args

from pydantic_ai.messages import (
    AudioUrl,
    BinaryContent,
    DocumentUrl,
    FileUrl,
    ImageUrl,
    TextContent,
    UploadedFile,
    UploadedFileProviderName,
    UserContent,
    VideoUrl,
)

from ctxwire.integrations._runs import Chat

_URL_CLASSES: dict[str, Any] = {
    "image_url": ImageUrl,
    "audio_url": AudioUrl,
    "video_url": VideoUrl,
    "document_url": DocumentUrl,
}


def to_content(items: Sequence[UserContent]) -> list[Chat]:
    return [part for part in map(_to_part, items) if part]


def _to_part(item: UserContent) -> Chat | None:
    """Returns None for a cache point."""
    if isinstance(item, str | TextContent):
        return {"type": "text", "text": item if isinstance(item, str) else item.content}
    if isinstance(item, FileUrl):
        kind = item.kind.replace("-", "_")
        return {"type": kind, kind: {"url": item.url}}
    if isinstance(item, UploadedFile):
        # The provider's name goes where chat has the file's, since an id means nothing without it.
        return {"type": "file", "file": {"file_id": item.file_id, "filename": item.provider_name}}
    if not isinstance(item, BinaryContent):
        return None
    kind = f"{item.media_type.partition('/')[0]}_url"
    if kind in _URL_CLASSES:
        return {"type": kind, kind: {"url": item.data_uri}}
    return {"type": "file", "file": {"file_data": item.data_uri, "filename": item.identifier}}


def from_content(parts: Sequence[Chat]) -> list[UserContent]:
    return list(map(_from_part, parts))


def _from_part(part: Chat) -> UserContent:
    kind = part["type"]
    details = part[kind]
    if kind == "text":
        return str(details)
    if kind == "input_audio":
        media_type = "audio/mpeg" if details["format"] == "mp3" else f"audio/{details['format']}"
        return BinaryContent.from_data_uri(f"data:{media_type};base64,{details['data']}")
    if kind == "file" and "file_id" in details:
        is_providers = details.get("filename") in get_args(UploadedFileProviderName)
        return UploadedFile(details["file_id"], details["filename"] if is_providers else "openai")
    url: str = details if isinstance(details, str) else details.get("url") or details["file_data"]
    if url.startswith("data:"):
        return BinaryContent.from_data_uri(url)
    if kind == "file":
        # Chat takes bare base64 for a PDF.
        return BinaryContent.from_data_uri(f"data:application/pdf;base64,{url}")
    located: UserContent = _URL_CLASSES[kind](url)
    return located

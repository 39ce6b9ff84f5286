"""Users' own compressors."""

from collections.abc import Mapping
from typing import Protocol

from ctxwire.errors import InvalidConfig
from ctxwire.model.values import media_type


class Compressor(Protocol):
    def __call__(self, text: str, /, *, budget: int, query: str) -> str:
        """A shorter text. If it is still over the budget, it is compressed further."""


def check_compressors(compressors: object) -> dict[str, Compressor]:
    """A key with a slash is a content type, and any other is a tool's name."""
    if not isinstance(compressors, Mapping) or not all(
        isinstance(key, str) and callable(compressor) for key, compressor in compressors.items()
    ):
        raise InvalidConfig('compressors must be like {"text/x-diff": function, "a_tool": function}.')
    return {media_type(key) if "/" in key else key: compressor for key, compressor in compressors.items()}


def compressor_for(
    compressors: Mapping[str, Compressor], tool: str | None, content_type: str | None
) -> Compressor | None:
    return compressors.get(tool or "") or compressors.get(media_type(content_type))

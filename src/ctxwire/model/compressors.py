"""Checks and looks up the compressors that users bring."""

from collections.abc import Mapping
from typing import Protocol

from ctxwire.errors import InvalidConfig
from ctxwire.model.values import media_type


class Compressor(Protocol):
    """A compressor is a function of your own that shortens the results of one tool, or of one content type."""

    def __call__(self, text: str, /, *, budget: int, query: str) -> str:
        """Returns the text in about `budget` tokens, with what bears on `query`.

        If that is still over the budget, it is compressed further.
        """


def check_compressors(compressors: object) -> dict[str, Compressor]:
    """Checks the `compressors` setting, in which a key with a slash is a content type and any other a tool's name."""
    advice = 'compressors must be like {"text/x-diff": function, "a_tool": function}.'
    if not isinstance(compressors, Mapping):
        raise InvalidConfig(advice)
    checked = {}
    for key, compressor in compressors.items():
        if not isinstance(key, str) or not callable(compressor):
            raise InvalidConfig(advice)
        name = media_type(key) if "/" in key else key
        checked[name] = compressor
    return checked


def compressor_for(
    compressors: Mapping[str, Compressor], tool: str | None, content_type: str | None
) -> Compressor | None:
    """Returns the tool's compressor, or else that of the content type."""
    return compressors.get(tool or "") or compressors.get(media_type(content_type))

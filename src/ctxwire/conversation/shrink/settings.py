"""What a store was told about compression."""

from collections.abc import Mapping
from typing import NamedTuple

from ctxwire.conversation.shrink.advisers import Advisers
from ctxwire.model.compressors import Compressor


class ShrinkSettings(NamedTuple):
    """The user's own compressors, by tool name or content type, and the models that may give hints."""

    compressors: Mapping[str, Compressor]
    advisers: Advisers

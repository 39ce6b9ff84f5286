"""What the conversations of one tenant share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ctxwire.assembly.plans import Plans
from ctxwire.conversation.advisers import Advisers
from ctxwire.conversation.background import Background
from ctxwire.conversation.cache import Cache
from ctxwire.conversation.profiles import Profiles
from ctxwire.conversation.scrubbing import Scrubber
from ctxwire.model.compressors import Compressor
from ctxwire.model.entities import Extractor
from ctxwire.storage.backend import Backend


@dataclass(frozen=True, slots=True, kw_only=True)
class Site:
    backend: Backend
    cache: Cache
    profiles: Profiles
    scrubber: Scrubber
    compressors: Mapping[str, Compressor]
    tool_weights: Mapping[str, float]
    advisers: Advisers
    plans: Plans
    extractor: Extractor
    snapshots: int
    background: Background
    now: Callable[[], int]
    lease: float
    service: str | None
    strict_suspension: bool

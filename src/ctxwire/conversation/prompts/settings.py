"""What a store was told about prompts."""

from collections.abc import Mapping
from dataclasses import dataclass

from ctxwire.assembly.policies.plans import Plans
from ctxwire.conversation.runtime.background import Background
from ctxwire.conversation.shrink.settings import ShrinkSettings
from ctxwire.model.entities import Extractor


@dataclass(frozen=True, slots=True, kw_only=True)
class PromptSettings:
    """The arguments of `Store.from_url` that shape a prompt. All of a store's tenants share them."""

    plans: Plans
    extractor: Extractor
    tool_weights: Mapping[str, float]
    shrinking: ShrinkSettings
    # How many prompts of each conversation are kept on record.
    snapshots: int
    strict_suspension: bool
    # Runs the summaries and embeddings that a prompt starts and does not wait for.
    background: Background

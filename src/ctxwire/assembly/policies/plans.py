"""A policy with its settings, and which of several a conversation gets."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field

from ctxwire.assembly.policies.base import Policy
from ctxwire.assembly.policies.recall import Recall
from ctxwire.assembly.policies.simple import check_share
from ctxwire.errors import InvalidConfig, InvalidInput
from ctxwire.model.compressors import Compressor, check_compressors
from ctxwire.model.values import check_count, check_name, check_number

# Results share a budget by dividing by their weights, so none may be 0.
_LEAST_TOOL_WEIGHT = 0.001


@dataclass(frozen=True, slots=True)
class Plan:
    """A policy with its settings. It goes wherever a policy does.

    Args:
        policy: Chooses which earlier messages a trimmed prompt recalls.
        summarise_at: The share of the budget at which a summary is prepared. None switches this trigger off.
        trim_at: The share of the budget above which a conversation is trimmed.
        summarise_after_messages: A summary is also made after this many new messages, unless it is None.
        summarise_after_tokens: A summary is also made after this many new tokens, unless it is None.
        compressors: Compressors that are added to the store's.
        tool_weights: Weights, by the name of a tool, that are added to the store's. A heavier result is cut less.
        weight: Its share of the conversations, relative to the other plans in a store's `policies`.

    Raises:
        InvalidConfig: The policy has no `rank` method, or a setting is out of its range.
    """

    policy: Policy = field(default_factory=Recall)
    _: KW_ONLY
    summarise_at: float | None = 0.7
    trim_at: float = 0.9
    summarise_after_messages: int | None = 50
    summarise_after_tokens: int | None = 100_000
    compressors: Mapping[str, Compressor] = field(default_factory=dict)
    tool_weights: Mapping[str, float] = field(default_factory=dict)
    weight: float = 1

    def __post_init__(self) -> None:
        if isinstance(self.policy, type) or not callable(getattr(self.policy, "rank", None)):
            raise InvalidConfig(
                f"A policy is an object with a method rank(), such as Recall(), not {self.policy!r:.60}."
            )
        check_share("trim_at", self.trim_at)
        check_share("summarise_at", self.summarise_at or 0)
        check_count("summarise_after_messages", self.summarise_after_messages or 0, error=InvalidConfig)
        check_count("summarise_after_tokens", self.summarise_after_tokens or 0, error=InvalidConfig)
        check_number("weight", self.weight, error=InvalidConfig)
        object.__setattr__(self, "compressors", check_compressors(self.compressors))
        object.__setattr__(self, "tool_weights", check_weights(self.tool_weights))


class Plans:
    """The plans of a store, by name. Each conversation is assigned to one of them."""

    def __init__(self, policies: Mapping[str, Policy | Plan] | None) -> None:
        given = {"default": Plan()} if policies is None else policies
        if not isinstance(given, Mapping) or not all(isinstance(name, str) and name for name in given):
            raise InvalidConfig('policies must be like {"control": Window(), "recall": Plan(Recall(), weight=9)}.')
        self._plans = {name: _as_plan(policy) for name, policy in given.items()}
        if not any(plan.weight for plan in self._plans.values()):
            raise InvalidConfig("At least one of the policies needs a weight above 0.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._plans)

    def choose(self, given: str | Policy | Plan | None, conversation: str) -> tuple[str, Plan]:
        """Returns the name and the plan that is given or named, or else that the conversation is assigned to."""
        if given is None and len(self._plans) == 1:
            return next(iter(self._plans.items()))
        if given is None:
            given = max(self._plans, key=lambda name: _draw(name, conversation, self._plans[name].weight))
        if not isinstance(given, str):
            plan = _as_plan(given)
            return type(plan.policy).__name__, plan
        check_name("policy", given)
        if given not in self._plans:
            raise InvalidInput(f"The store has no policy {given!r}. It has {', '.join(self._plans)}.")
        return given, self._plans[given]


def check_weights(weights: object) -> dict[str, float]:
    """Returns a copy of valid `tool_weights`, or raises InvalidConfig."""
    if not isinstance(weights, Mapping) or not all(isinstance(tool, str) for tool in weights):
        raise InvalidConfig('tool_weights must be like {"search": 2, "ping": 0.1}.')
    for tool, weight in weights.items():
        check_number(f"The weight of {tool}", weight, least=_LEAST_TOOL_WEIGHT, error=InvalidConfig)
    return dict(weights)


def _as_plan(policy: Policy | Plan) -> Plan:
    return policy if isinstance(policy, Plan) else Plan(policy)


def _draw(name: str, conversation: str, weight: float) -> float:
    """Draws a lot for rendezvous hashing, in which the highest wins.

    So a new policy takes its share from the others, and no conversation moves between those.
    """
    digest = hashlib.sha256(f"{conversation}:{name}".encode()).digest()
    # Its first 48 bits make a number that is evenly spread between 0 and 1, and is never either.
    uniform = (int.from_bytes(digest[:6]) + 0.5) / 2**48
    return weight / -math.log(uniform)

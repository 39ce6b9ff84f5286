"""Who is calling, and which conversation that opens."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ctxwire.errors import InvalidInput
from ctxwire.model.values import check_name

DEFAULT_TENANT = "default"
ID_PATTERN = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
# This comes between the id of a conversation and the name of its child. No client can put it in an id.
CHILD_MARK = "~"
_MOST_GENERATIONS = 4
ID_WITH_CHILDREN = re.compile(rf"{ID_PATTERN.pattern}(?:{CHILD_MARK}{ID_PATTERN.pattern}){{0,{_MOST_GENERATIONS}}}")


@dataclass(frozen=True, slots=True)
class Identity:
    """An identity says who is calling, and so whose conversations a request may open.

    `tenant_id`, `user_id`, `app_id` and `scenario_id` together keep conversations apart. `session_id` is only passed
    on. `actor_id` names someone who acts for the user, such as a human agent.
    Raises InvalidInput unless each id that is given has 1 to 256 characters.
    """

    user_id: str
    tenant_id: str = DEFAULT_TENANT
    app_id: str | None = None
    scenario_id: str | None = None
    session_id: str | None = None
    actor_id: str | None = None

    def __post_init__(self) -> None:
        check_name("user_id", self.user_id)
        check_name("tenant_id", self.tenant_id)
        for field in ("app_id", "scenario_id", "session_id", "actor_id"):
            value = getattr(self, field)
            if value is not None:
                check_name(field, value)


class Address(NamedTuple):
    """An address has all that tells one conversation from another."""

    tenant_id: str
    user_id: str
    app_id: str | None
    scenario_id: str | None
    conversation_id: str

    @property
    def owner(self) -> Identity:
        return Identity(self.user_id, self.tenant_id, self.app_id, self.scenario_id)

    @property
    def root(self) -> "Address":
        """The address of the conversation that this is a child of, at any remove, or else this one."""
        return self._replace(conversation_id=self.conversation_id.partition(CHILD_MARK)[0])

    def child(self, name: str) -> "Address":
        """Raises InvalidInput if the name has the wrong form, or the child would be too far removed."""
        if not isinstance(name, str) or not ID_PATTERN.fullmatch(name):
            raise InvalidInput("A child's name must be 1 to 128 characters of A-Z a-z 0-9 _ . : -")
        child_id = self.conversation_id + CHILD_MARK + name
        if not ID_WITH_CHILDREN.fullmatch(child_id):
            raise InvalidInput(f"Children go {_MOST_GENERATIONS} levels deep at most.")
        return self._replace(conversation_id=child_id)


def is_within(conversation_id: str, ancestor_id: str) -> bool:
    """Returns whether the first conversation is the second, or a child of it at any remove."""
    return (conversation_id + CHILD_MARK).startswith(ancestor_id + CHILD_MARK)


def check_conversation_id(conversation_id: object) -> None:
    if not isinstance(conversation_id, str) or not ID_PATTERN.fullmatch(conversation_id):
        raise InvalidInput("A conversation id must be 1 to 128 characters of A-Z a-z 0-9 _ . : -")


def checked_address(
    tenant_id: str, user_id: str, app_id: str | None, scenario_id: str | None, conversation_id: str
) -> Address:
    """Returns the address of these ids, which may be a child's. Raises InvalidInput for one of the wrong form."""
    if not (isinstance(conversation_id, str) and ID_WITH_CHILDREN.fullmatch(conversation_id)):
        check_conversation_id(conversation_id)
    owner = Identity(user_id, tenant_id, app_id, scenario_id)
    return Address(owner.tenant_id, owner.user_id, owner.app_id, owner.scenario_id, conversation_id)

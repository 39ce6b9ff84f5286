"""Turns in the embedded store. lease.lua has the same rules."""

from ctxwire.storage.backend import REQUEST_DIGITS, Erasure, LeaseAction, TurnParked
from ctxwire.storage.sql.rows import Rows
from ctxwire.storage.sql.schema import lapsing

# Put before the id of a turn that is parked.
_PARKED = b"~"


def turn_holder(rows: Rows, name: str) -> bytes | None:
    key = _turn_key(name)
    return rows.get_lapsing([key]).get(key)


def lease_turn(rows: Rows, name: str, action: LeaseAction, turn_id: bytes, duration: int) -> bool:
    """Does what `Backend.lease` describes, but leaves the conversation itself alone."""
    if not _is_allowed(action, turn_id, turn_holder(rows, name)):
        return False
    if action == "release":
        rows.set_lapsing(_turn_key(name), None, duration)
    elif action == "park":
        rows.set_lapsing(_turn_key(name), _PARKED + turn_id, duration)
    elif action != "check":
        rows.set_lapsing(_turn_key(name), turn_id, duration)
    return True


def end_turns(rows: Rows, erasure: Erasure) -> None:
    """Also deletes what is kept of their answers under way."""
    # GLOB, since LIKE ignores case and reads the "_" of a digest as a wildcard.
    names = erasure.name or f"{erasure.user_key}:*"
    for part in ("turn", "draft", "stop", "followed"):
        rows.execute(lapsing.delete().where(lapsing.c.key.op("GLOB")(f"{names}:{part}")))


def _is_allowed(action: LeaseAction, turn_id: bytes, holder: bytes | None) -> bool:
    if action == "take_over" or holder == turn_id:
        return True
    if action != "acquire":
        # A parked turn is still its holder's, but allows no writes.
        return holder == _PARKED + turn_id and action != "check"
    if holder is None or holder.startswith(_PARKED + turn_id[:REQUEST_DIGITS]):
        return True
    if holder.startswith(_PARKED):
        raise TurnParked
    return False


def _turn_key(name: str) -> str:
    return f"{name}:turn"

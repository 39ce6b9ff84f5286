"""What the archive remembers of erasures, so that no archiver brings back what was erased."""

import secrets
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, select

from ctxwire.storage.names import user_key_in
from ctxwire.storage.sql.rows import Rows
from ctxwire.storage.sql.schema import erased

# How long an erasure is remembered by its user's key. It is far longer than a round of the archiver.
_REMEMBERED_MILLISECONDS = 60_000

_ERASED = select(erased).where(erased.c.incarnation.in_(bindparam("incarnations", expanding=True)))


class RecentErasures(NamedTuple):
    """For each user with a recent erasure, a value that the next one changes."""

    read_at: int
    marks: Mapping[str, bytes]

    def rule_out(self, name: str, later: "RecentErasures") -> bool:
        """Whether it is sure that nothing of this conversation's user was erased between the two readings."""
        key = _erasure_key(user_key_in(name))
        is_unchanged = key not in later.marks or later.marks[key] == self.marks.get(key)
        return is_unchanged and later.read_at - self.read_at < _REMEMBERED_MILLISECONDS / 2


def recent_erasures(rows: Rows, names: Collection[str]) -> RecentErasures:
    keys = {_erasure_key(user_key_in(name)) for name in names}
    return RecentErasures(rows.now, rows.get_lapsing(keys) if keys else {})


def erased_among(rows: Rows, incarnations: list[str]) -> set[str]:
    return set(rows.execute(_ERASED, {"incarnations": incarnations}).scalars())


def remember_erasure(rows: Rows, user_key: str, incarnations: Collection[str]) -> None:
    """Bars the incarnations for good, and notes that the user has had an erasure."""
    if incarnations:
        barred = [{"incarnation": incarnation} for incarnation in incarnations]
        rows.execute(rows.database.insert(erased).on_conflict_do_nothing(), barred)
    rows.set_lapsing(_erasure_key(user_key), secrets.token_bytes(8), _REMEMBERED_MILLISECONDS)


def _erasure_key(user_key: str) -> str:
    return f"{user_key}:erasure"

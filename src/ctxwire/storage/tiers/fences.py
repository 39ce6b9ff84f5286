"""Keeps a write that Redis has lost from reaching the archive behind Redis's back.

A write can be on its way to the archive while Redis loses it, and is restored or checked from the archive as it was.
If that write were then committed, Redis would serve an older history than the one that was acknowledged. So each
restore and each check fences the archive's row. Only the archiver passes a fence, and it then asks Redis.

A row is fenced while its `review_at` differs from its `expires_at`. That takes no column of its own, so processes
of 0.1.0 can go on using the same tables.
"""

from ctxwire.storage.sql.rows import HeadRow


def is_fenced(head: HeadRow) -> bool:
    return head["review_at"] != head["expires_at"]


def review_time(head: HeadRow, *, fenced: bool) -> int:
    return head["expires_at"] + 1 if fenced else head["expires_at"]

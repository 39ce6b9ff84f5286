"""The arguments and the replies of the scripts that read and write a log.

Arguments are the members of a JSON object. The usual ones are formatted here, since these are the most frequent calls
and an encoder would take a tenth of their time.
"""

from typing import Any

from ctxwire.model import limits
from ctxwire.storage.backend import Page, Placed, Read, Receipt, Write, refusal
from ctxwire.storage.records import Tip
from ctxwire.storage.redis.encoding import as_dict, parse_head, parse_record, parse_records
from ctxwire.storage.redis.runner import json_members

_JSON = {False: "false", True: "true"}


def read_call(read: Read) -> str:
    call = f'"after":{read.after},"limit":{read.limit},"newest":{_JSON[read.newest]},"renew":{_JSON[read.renew]}'
    if read.known:
        call += f',"known":[{read.known.version},"{read.known.id}"]'
    if read.fields is None:
        call += ',"all_fields":true'
    if read.before is not None or read.fields or read.artifacts or read.key or read.picks:
        rest = {"before": read.before, "fields": read.fields, "artifacts": read.artifacts, "key": read.key}
        call += "," + json_members({**rest, "picks": read.picks or None})
    return call


def parse_page(read: Read, reply: list[Any]) -> Page:
    _, state, expires_at, rewinds, now, holds_known, first, records, fields, artifacts, keyed_version, picked = reply
    head = parse_head(state, expires_at)
    head["rewinds"] = rewinds.decode()
    # The script gives false for a part that it did not look for.
    return Page(
        head,
        now,
        bool(holds_known),
        parse_records(first, records) if records else [],
        {field: parse_record(0, record) for field, record in as_dict(fields).items()} if fields else {},
        as_dict(artifacts) if artifacts else {},
        keyed_version,
        [parse_record(*each) for each in zip(read.picks, picked, strict=True) if each[1]] if picked else (),
    )


def write_call(write: Write) -> str:
    call = (
        f'"id":"{write.id}","count":{len(write.entries)},"resumes":{_JSON[write.resumes]},'
        f'"most_entries":{limits.CONVERSATION_ENTRIES},"most_bytes":{limits.CONVERSATION_BYTES}'
    )
    if write.minted_at is not None:
        call += f',"minted_at":{write.minted_at}'
    if write.describes:
        call += ',"describes":true'
    is_expecting = write.expect_incarnation or write.expect_fields or write.expect_version is not None
    if write.turn_id or write.draft_id or write.stored_at is not None or is_expecting:
        rest = {
            "turn_id": write.turn_id,
            "draft_id": write.draft_id,
            "stored_at": write.stored_at,
            "incarnation": write.expect_incarnation,
            "fields": write.expect_fields or None,
            "version": write.expect_version,
        }
        call += "," + json_members(rest)
    return call


def parse_receipt(write: Write, reply: list[Any]) -> Receipt:
    """Raises the error for a write that was refused."""
    outcome, version, *details = reply
    if outcome != b"ok":
        raise refusal(outcome.decode(), write, version)
    write_id, *described = details
    if not described:
        return Receipt(write_id.decode(), version)
    state, expires_at, previous_id = described
    since = Tip(version - len(write.entries), previous_id.decode())
    return Receipt(write_id.decode(), version, Placed(since, parse_head(state, expires_at)))

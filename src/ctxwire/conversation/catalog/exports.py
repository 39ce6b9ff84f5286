"""Writes a conversation as one line of JSON, with all that is needed to rebuild it."""

from typing import Any

from ctxwire.conversation.log.entries import Entry, to_datetime
from ctxwire.conversation.log.lifecycle import to_retention
from ctxwire.conversation.log.log import ENTRIES_PER_READ, Log
from ctxwire.conversation.log.reader import of_one_history
from ctxwire.model.fields import DOCUMENT
from ctxwire.model.values import to_json
from ctxwire.storage.backend import Read
from ctxwire.storage.codec import unpack
from ctxwire.storage.records import Commit, Record, commits_in

EXPORT_FORMAT = 1


@of_one_history
async def export_line(log: Log) -> str | None:
    if (page := await log.head()) is None:
        return None
    records: list[Record] = []
    for after in range(0, page.head["version"], ENTRIES_PER_READ):
        records += (await log.read_more(page, Read(after, page.head["version"] + 1, ENTRIES_PER_READ))).entries
    commits = list(commits_in(records))
    artifacts = await log.artifacts(page, (used for commit in commits for used in commit.effects.get("artifacts", ())))
    writes = [_describe(commit, artifacts) for commit in commits]
    return to_json({"format": EXPORT_FORMAT, **log.address._asdict(), "writes": writes}, checked=False).decode() + "\n"


def _describe(commit: Commit, artifacts: dict[str, Any]) -> dict[str, Any]:
    def whole(record: Record) -> Entry:
        entry: Entry = {"id": record.id, **unpack(record.body)}
        if entry["kind"] == "message":
            del entry["tokens"]
            if "artifact" in entry:
                entry["message"]["content"] = artifacts[entry.pop("artifact")]
            if "binary" in entry:
                entry["binary"] = artifacts[entry["binary"]]
        elif entry["kind"] == "field" and entry["name"].startswith(DOCUMENT) and "value" in entry:
            entry["value"]["text"] = artifacts[entry["value"].pop("artifact")]
        elif entry["kind"] == "rewind":
            entry["to"] = commit.effects["rewind_to"]
        elif entry["kind"] == "retention":
            entry["days"] = to_retention(commit.effects["retention"])
        return entry

    effects: dict[str, Any] = dict(commit.effects)
    return {
        "stored_at": to_datetime(commit.records[0].stored_at).isoformat(),
        **{name: effects[name] for name in ("key", "digest") if name in effects},
        "entries": list(map(whole, commit.records)),
    }

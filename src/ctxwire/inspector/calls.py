"""A model call as its recorded prompt shows it, and what became of each message there."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ctxwire.assembly.prompt import Decision, Reason, Snapshot
from ctxwire.conversation.prompts import prompt_records, snapshots
from ctxwire.conversation.prompts.prompt_records import PromptRecord
from ctxwire.conversation.prompts.reports import OUTCOME_OF
from ctxwire.inspector.rows import Row, Rows
from ctxwire.inspector.tool_names import with_tools

# Of a long run of messages with one reason, so many entries are shown at each end.
_SHOWN_AT_AN_END = 3
# A run is cut only if that hides at least two messages.
_MOST_SHOWN_WHOLE = 2 * _SHOWN_AT_AN_END + 1
# A few messages may have any number of other entries between them, all of which would be read.
_MOST_ENTRIES_READ = 100


class Fate(NamedTuple):
    """What became of a message in a prompt, and why."""

    outcome: str
    reason: str
    why: str


_WHY: dict[Reason, str] = {
    "system": "System messages are always sent.",
    "turn": "Part of the newest turn, which the model was to answer.",
    "window": "Within the window of the newest messages.",
    "pinned": "Before the window, but pinned with mark().",
    "referred": "Before the window, but the question names this result.",
    "lasting": "Before the window, but it has a standing instruction, or what the user said of themselves.",
    "recalled": "Before the window, but the policy valued it for the question.",
    "spare": "Before the window. It filled room that nothing else needed.",
    "summarised": "Before the window and not recalled. Only the summary stood for it.",
    "low value": "Before the window, in no summary, and not valued enough for the room that was left.",
    "no room": "Part of the newest turn, which was too long to be sent whole.",
    "superseded": "Another attempt at the same tool call or question replaced it.",
    "stray": "A result that answers no tool call, which a provider would refuse.",
    "unfinished": "An answer that had nothing to send, or that broke off and was to be tried again.",
    "withheld": "The caller kept it out, as after the model had refused it.",
}
_LATER = Fate("absent", "later", "Written after this call.")
_REWOUND = Fate("absent", "rewound", "A rewind had hidden it before this call.")


class Run(NamedTuple):
    """Messages with one fate: the first of them, the last, and how many lie between."""

    decision: Decision
    fate: Fate
    head: list[Row]
    tail: list[Row]
    skipped: int


@dataclass(frozen=True, slots=True)
class Call:
    snapshot: Snapshot
    record: PromptRecord

    @property
    def service(self) -> str:
        return self.record["service"] or "unnamed"

    @property
    def traces(self) -> list[str]:
        return list(self.record.get("traces", ()))

    def is_known_as(self, wanted: str) -> bool:
        return prompt_records.is_known_as(self.record, wanted)


class OnRecord(NamedTuple):
    """A conversation's recorded calls, oldest first.

    Those of a history that was rolled back are only counted, since their versions now mean other entries.
    """

    calls: list[Call]
    rolled_back: int

    def answers_before(self, rows: Iterable[Row]) -> list[Row]:
        """Returns the answers that are older than every recorded call."""
        oldest = min((call.snapshot.version for call in self.calls), default=None)
        return [row for row in rows if row.is_answer and (oldest is None or row.version <= oldest)]


async def calls_on_record(rows: Rows) -> OnRecord:
    calls = [Call(prompt_records.snapshot_in(record), record) for record in await snapshots.records(rows.log)]
    last_seen = await rows.at(call.snapshot.version for call in calls)
    tips = {version: row.id for version, row in last_seen.items()}
    current = [call for call in calls if tips.get(call.snapshot.version) == call.record["tip"]]
    return OnRecord(current, len(calls) - len(current))


def with_calls(rows: Iterable[Row], calls: Iterable[Call]) -> list[Row | Call]:
    """Returns the rows and the calls as one list, in which each call follows the last entry that it could see."""
    events: list[Row | Call] = [*rows, *calls]
    return sorted(events, key=lambda one: one.version if isinstance(one, Row) else one.snapshot.version)


def fate_for(reason: Reason) -> Fate:
    return Fate(OUTCOME_OF[reason], reason, _WHY[reason])


def fate_of(row: Row, snapshot: Snapshot, rows: Rows) -> Fate | None:
    """Returns what became of the row in the snapshot's prompt, or None for an entry that is no message."""
    if not row.is_message:
        return None
    if row.version > snapshot.version:
        return _LATER
    if row.is_rewound and rows.was_rewound(row.version, snapshot.version):
        return _REWOUND
    decision = snapshot.decision(row.version)
    return fate_for(decision.reason) if decision else _REWOUND


async def runs_of(snapshot: Snapshot, rows: Rows) -> list[Run]:
    """Returns a run for each of the snapshot's decisions."""
    wanted: list[int] = []
    for decision in snapshot.decisions:
        for versions in _shown_ends(decision):
            wanted += versions
    shown = await rows.at(wanted)
    found = {row.version: row for row in await with_tools(shown.values(), rows)}

    def having(fate: Fate, versions: range) -> list[Row]:
        return [found[version] for version in versions if fate_of(found[version], snapshot, rows) == fate]

    runs = []
    for decision in snapshot.decisions:
        fate = fate_for(decision.reason)
        first_versions, last_versions = _shown_ends(decision)
        head = having(fate, first_versions)
        tail = having(fate, last_versions)
        runs.append(Run(decision, fate, head, tail, decision.count - len(head) - len(tail)))
    return runs


def _shown_ends(decision: Decision) -> tuple[range, range]:
    """Returns the versions that are shown at the start of a run, and those at its end."""
    versions = range(decision.first, decision.last + 1)
    if decision.count <= _MOST_SHOWN_WHOLE and len(versions) <= _MOST_ENTRIES_READ:
        return versions, range(0)
    return versions[:_SHOWN_AT_AN_END], versions[-_SHOWN_AT_AN_END:]

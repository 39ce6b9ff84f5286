"""The prompt that leaves nothing out. Each change stands where it was made, so the next only adds to it."""

from bisect import bisect_left
from collections import defaultdict

from ctxwire.assembly.job import Job
from ctxwire.assembly.layout.frames import Block, Written, document_block, omission_block, state_block
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.timeline.state import change_line
from ctxwire.assembly.timeline.timeline import Field
from ctxwire.model.messages import SYSTEM_ROLES


def lay_out_whole(job: Job) -> Layout:
    history, start = job.history, job.turn_start
    layout = Layout([*job.system_items], documents=[document.id for document in job.documents])
    before = _blocks_by_place(job)
    waiting: list[Block] = []
    for place, unit in enumerate(history.units):
        waiting += before.get(place, ())
        is_system = unit.role in SYSTEM_ROLES
        if waiting and not is_system:
            layout.slots.append(Written(waiting))
            waiting = []
        layout.slots += unit.items
        for version in unit.versions:
            layout.reasons[version] = "system" if is_system else "window" if place < start else "turn"
    if waiting := waiting + before[len(history.units)]:
        layout.slots.append(Written(waiting))
    return layout


def _blocks_by_place(job: Job) -> defaultdict[int, list[Block]]:
    history, start = job.history, job.turn_start
    # Nothing goes after the newest message.
    places = reversed(range(start, len(history.units)))
    last = next((place for place in places if history.units[place].role not in SYSTEM_ROLES), start)
    lines, earlier = defaultdict[int, dict[str, str]](dict), dict[str, Field]()
    for field in history.shown_changes:
        is_repeat = field.name in earlier and earlier[field.name].value == field.value
        if not is_repeat and (line := change_line(field, earlier)):
            lines[min(field.before, last)][field.name] = line
        earlier[field.name] = field
    blocks = defaultdict(list, {place: [state_block(list(changed.values()))] for place, changed in lines.items()})

    given, sent = {document.id for document in job.given}, {document.id: document for document in job.documents}
    for document, before in job.loaded:
        if document.id not in given and sent.get(document.id) is document:
            blocks[min(before, last)].append(document_block(document))
    blocks[start] += [document_block(document) for document in job.given if document.id in sent]

    if strays := [version for version, reason in history.unusable.items() if reason == "stray"]:
        place = bisect_left(history.units, max(strays), key=lambda unit: unit.opening.version)
        blocks[min(place, last)] += omission_block(len(strays), 0)
    return blocks

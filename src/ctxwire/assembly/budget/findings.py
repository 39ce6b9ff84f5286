"""Answers a search of a conversation's history."""

from datetime import date

import numpy as np

from ctxwire.assembly.index.segment import Array
from ctxwire.assembly.job import turn_start
from ctxwire.assembly.layout.frames import recalled_block
from ctxwire.assembly.recall.dates import periods_in
from ctxwire.assembly.recall.excerpts import MOST_PART_TOKENS, marked, matching_part
from ctxwire.assembly.recall.query import weigh_terms
from ctxwire.assembly.recall.search import Search
from ctxwire.assembly.recall.signals import best_places
from ctxwire.assembly.timeline.history import History
from ctxwire.assembly.timeline.units import Item, Unit
from ctxwire.formats.costs import MessageCounter
from ctxwire.formats.neutral import Text
from ctxwire.formats.tool_calls import SEARCH_HISTORY

# A match takes at most this share of an answer.
_MATCH_SHARE = 0.25
_MOST_MATCHES = 40
_NO_DAY = 0


def find(history: History, query: str, offset: int, budget: int, counter: MessageCounter, today: date) -> str:
    """Returns the best matches after the first `offset` that fit the budget, oldest first. It may raise NotRead."""
    end = turn_start(history)
    terms = weigh_terms(history.index, query)
    search = Search(index=history.index, query=query, terms=terms, length=end, window=end, today=today, room=budget)
    scores = _scores(search)
    total = np.count_nonzero(scores)
    places = best_places(scores, offset + _MOST_MATCHES)[offset:].tolist()
    if not places:
        return "[No more messages match.]" if total else "[No earlier message matches. Try other words.]"
    history.units.require(places)

    def page(units: dict[int, Unit], done: int) -> str:
        dated = [(units[place], history.days[place]) for place in sorted(units)]
        onward = f"\n[{total - done} weaker matches follow. Go on with offset {done}.]" if done < total else ""
        return (recalled_block(dated, today=_NO_DAY).text if dated else "[Nothing to show.]") + onward

    tokens = min(int(budget * _MATCH_SHARE), MOST_PART_TOKENS)
    chosen: dict[int, Unit] = {}
    done = offset
    for place in places:
        unit = history.units[place]
        # An earlier search only repeats other messages.
        if all(call.name != SEARCH_HISTORY for call in unit.items[0].message.calls):
            more = chosen | {place: Unit([_cut(item, search, tokens, counter) for item in unit.items])}
            if counter.text(page(more, done + 1)) <= budget:
                chosen = more
            elif chosen:
                break
        done += 1
    return page(chosen, done)


def _scores(search: Search) -> Array:
    """Each passage of a period that the query names is a match, and one with its words is twice as good."""
    if not search.length:
        return np.zeros(0)
    days = search.rows["day"]
    in_period = np.zeros(search.length, bool)
    for period in periods_in(search.query, date.fromordinal(int(days.min())), search.today):
        in_period |= (days >= period.start) & (days < period.stop)
    scores: Array = search.scores * (1 + in_period) + in_period
    return scores


def _cut(item: Item, search: Search, tokens: int, counter: MessageCounter) -> Item:
    text = item.message.text
    if item.tokens <= tokens or not text:
        return item
    part = marked(text, *matching_part(text, item.tokens, search.worth_by_term, tokens))
    return item.changed(item.message.with_parts([Text(part)]), counter)

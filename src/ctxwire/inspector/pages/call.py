"""One model call: its budget, its answer, and what became of each message."""

from starlette.requests import Request
from starlette.responses import Response

from ctxwire.inspector.answers import outcome_of
from ctxwire.inspector.calls import Run, runs_of
from ctxwire.inspector.pages.opened import Opened
from ctxwire.inspector.rows import Row


async def call(request: Request) -> Response:
    opened = await Opened.of(request)
    chosen = opened.call()
    runs = await runs_of(chosen.snapshot, opened.rows)
    replayer = await opened.replayer(chosen)
    values = {
        "call": chosen,
        "runs": runs,
        "question": _question_in(runs),
        "query": replayer.query,
        "outcome": await outcome_of(chosen, opened.calls, opened.rows),
    }
    return opened.render("call.html", values)


def _question_in(runs: list[Run]) -> Row | None:
    newest_turn = [row for run in runs if run.fate.reason == "turn" for row in run.head]
    return next((row for row in newest_turn if row.label == "user"), None)

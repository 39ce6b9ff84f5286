"""One call's prompt beside those that other policies or another budget give."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.errors import BudgetTooSmall
from ctxwire.inspector import comparisons
from ctxwire.inspector.pages.opened import Opened, number_in
from ctxwire.inspector.text_changes import changes_between

# Each costs an assembly, and a column of the table.
_POLICIES_COMPARED = 5


async def compare(request: Request) -> Response:
    opened = await Opened.of(request)
    budget = number_in(request, "budget")
    chosen = opened.call()
    own = chosen.snapshot.policy
    replayer = await opened.replayer(chosen)
    given = request.query_params.getlist("policy") or _default_policies(own, budget, replayer.settings)
    asked = list(dict.fromkeys(given))
    names = asked[:_POLICIES_COMPARED]

    sent = await replayer.prompt()
    prompts = {}
    refusals = {}
    for name in names:
        try:
            prompts[name] = await replayer.prompt(name, budget)
        except BudgetTooSmall as error:
            refusals[name] = str(error)
    sides = [chosen.snapshot, *(prompt.snapshot for prompt in prompts.values())]
    again = prompts.get(own) if budget is None else None
    values = {
        "call": chosen,
        "choices": comparisons.policy_names(replayer.settings),
        "names": names,
        "left_out": asked[_POLICIES_COMPARED:],
        "budget": budget,
        "sides": sides,
        "refusals": refusals,
        "caveat": replayer.caveat(sent),
        "doubt": await replayer.doubt(again) if own in names else None,
        "differences": await comparisons.differences(sides, opened.rows),
        "changes": {name: await asyncio.to_thread(changes_between, sent, other) for name, other in prompts.items()},
    }
    return opened.render("compare.html", values)


def _default_policies(own: str, budget: int | None, settings: PromptSettings) -> list[str]:
    """For another budget, that is the call's own. Otherwise it is the store's others, or else a built-in one."""
    if budget is not None and own in comparisons.policy_names(settings):
        return [own]
    others = [name for name in settings.plans if name not in (own, "default")]
    return others or ["Recall" if own == "Window" else "Window"]

"""A prompt in one API's format: as it was sent, or assembled again under another policy or budget."""

import json

from starlette.requests import Request
from starlette.responses import Response

from ctxwire.errors import InvalidInput
from ctxwire.inspector import prompt_forms
from ctxwire.inspector.pages.opened import Opened, number_in


async def prompt(request: Request) -> Response:
    opened = await Opened.of(request)
    format = prompt_forms.check_format(request.query_params.get("format") or "chat")
    policy = request.query_params.get("policy") or None
    budget = number_in(request, "budget")
    is_as_sent = policy is None and budget is None
    replayer = await opened.replayer(opened.call())
    shown = await replayer.prompt(policy, budget)
    wants_json = "raw" in request.query_params

    refusal = shown.rendering.chat_fault if format == "chat" else None
    try:
        body = prompt_forms.body_of(shown, format, replayer.tools)
    except InvalidInput as error:
        body = {}
        refusal = str(error)
    as_json = json.dumps(body, indent=2, ensure_ascii=False)
    if wants_json and refusal:
        raise InvalidInput(refusal)
    if wants_json:
        return Response(as_json, media_type="application/json")

    values = {
        "call": replayer.call,
        "snapshot": shown.snapshot,
        "format": format,
        "policy": policy,
        "budget": budget,
        "is_as_sent": is_as_sent,
        "caveat": replayer.caveat(shown) if is_as_sent or replayer.call.record["redacted"] else None,
        "refusal": refusal,
        "has_tools": bool(replayer.tools),
        "outline": prompt_forms.outline(body),
        "as_json": as_json,
    }
    return opened.render("prompt.html", values)

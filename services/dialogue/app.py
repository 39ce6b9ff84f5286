"""Holds the turn, has the other services add what they know, and streams the answer."""

import os
import re
from collections.abc import AsyncIterator
from itertools import takewhile

from pydantic import BaseModel, Field
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from ctxwire import ContextMiddleware, Settings, Store, current_conversation
from services.dialogue.peers import INFERENCE, ORDERS, call, client, gather_context
from services.dialogue.recorded import play_recorded_turn
from services.plumbing import open_stream, problem, service, unless_caller_leaves

SETTINGS = Settings(
    prompt_id="shop", prompt_version=1, model=os.environ.get("MODEL_NAME"), temperature=0.2, max_tokens=200
)
# A rule decides on the tool here, so that the sample also runs with no model.
ORDER_ID = re.compile(r"ORD-\d+", re.IGNORECASE)
LIST_ORDERS = {"id": "call_orders", "type": "function", "function": {"name": "list_orders", "arguments": "{}"}}


class Chat(BaseModel):
    message: str = Field(min_length=1, max_length=100_000)


async def chat(request: Request) -> Response:
    question = Chat.model_validate_json(await request.body()).message
    conversation = current_conversation()
    await conversation.hold_turn(wait=1)
    await conversation.pin(SETTINGS)

    order_ids = ORDER_ID.findall(question)
    asked = await conversation.append(
        {"role": "user", "content": question},
        key=request.headers.get("idempotency-key"),
        metadata={"entities": order_ids, "intent": "order_status" if order_ids else "general"},
    )
    if asked.replayed and (earlier_outcome := await resume(asked.version)):
        return earlier_outcome

    cited = await gather_context(question)
    if order_ids:
        planned = await conversation.append({"role": "assistant", "content": None, "tool_calls": [LIST_ORDERS]})
        await call(f"{ORDERS}/orders", {"ref": planned.tool_calls[0].ref})
    answer = await unless_caller_leaves(request, open_stream(client, f"{INFERENCE}/generate"))

    async def relay() -> AsyncIterator[str]:
        async with conversation.reply(metadata={"documents": cited}) as reply:
            async for text in answer.aiter_text():
                reply.add(text)
                yield text

    return StreamingResponse(relay(), media_type="text/plain", background=BackgroundTask(answer.aclose))


async def resume(question_version: int) -> Response | None:
    """For a retried request: the stored answer if there is one. Else clears the way for a new attempt."""
    conversation = current_conversation()
    later = await conversation.messages(after=question_version)
    attempt = list(takewhile(lambda message: message.role != "user", later))
    for message in attempt:
        if message.role == "assistant" and message.content is not None and not message.metadata.get("incomplete"):
            return PlainTextResponse(message.content, headers={"idempotent-replayed": "true"})
    if len(attempt) < len(later):
        return problem(409, "That message was never answered, and the conversation has moved on. Use a new key.")
    if attempt:
        await conversation.append(rewind_to=question_version)
    return None


async def history(request: Request) -> JSONResponse:
    return JSONResponse({"messages": [message.to_openai() for message in await current_conversation().messages()]})


store = Store.from_env(service="dialogue")
app = service(
    Route("/chat", chat, methods=["POST"]),
    Route("/chat/messages", history),
    Route("/chat/recorded", play_recorded_turn, methods=["POST"]),
)
app.add_middleware(ContextMiddleware, store=store, required=True, exempt=["/healthz"])

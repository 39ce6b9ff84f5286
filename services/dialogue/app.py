"""Holds the turn, has the other services add what they know, and streams the answer."""

import os
import re
from contextlib import aclosing

from pydantic import BaseModel, Field
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ctxwire import ContextMiddleware, EventStream, Settings, Store, current_conversation
from services.dialogue.peers import INFERENCE, ORDERS, call, client, gather_context
from services.dialogue.recorded import play_recorded_turn
from services.plumbing import open_stream, service, unless_caller_leaves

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
    order_ids = ORDER_ID.findall(question)
    # A client that reads events can come back for the rest, so its answer goes on without it.
    wants_events = "text/event-stream" in request.headers.get("accept", "")
    responding = current_conversation().respond(
        {"role": "user", "content": question},
        lambda: answer(question, needs_orders=bool(order_ids)),
        key=request.headers.get("idempotency-key"),
        metadata={"entities": order_ids, "intent": "order_status" if order_ids else "general"},
        background=wants_events,
    )
    exchange = await (responding if wants_events else unless_caller_leaves(request, responding))
    headers = {"idempotent-replayed": "true"} if exchange.replayed else {}
    if wants_events:
        return EventStream(exchange, headers=headers)
    text = (event.text async for event in exchange if event.kind == "chunk")
    return StreamingResponse(text, headers=headers, media_type="text/plain", background=BackgroundTask(exchange.aclose))


async def answer(question: str, *, needs_orders: bool) -> None:
    conversation = current_conversation()
    await conversation.pin(SETTINGS)
    cited = await gather_context(question)
    if needs_orders:
        planned = await conversation.append({"role": "assistant", "content": None, "tool_calls": [LIST_ORDERS]})
        await call(f"{ORDERS}/orders", {"ref": planned.tool_calls[0].ref})
    generated = await open_stream(client, f"{INFERENCE}/generate")
    async with aclosing(generated), conversation.reply(metadata={"documents": cited}) as reply:
        async for text in generated.aiter_text():
            reply.add(text)


async def history(request: Request) -> JSONResponse:
    return JSONResponse({"messages": [message.to_openai() for message in await current_conversation().messages()]})


store = Store.from_env(service="dialogue")
app = service(
    Route("/chat", chat, methods=["POST"]),
    Route("/chat/messages", history),
    Route("/chat/recorded", play_recorded_turn, methods=["POST"]),
)
app.add_middleware(ContextMiddleware, store=store, required=True, exempt=["/healthz"])

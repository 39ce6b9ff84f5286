"""Turns the conversation into a prompt that fits, and streams the answer to it."""

import os
from typing import Any

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from ctxwire import (
    ContextMiddleware,
    Conversation,
    Prompt,
    Settings,
    Store,
    current_conversation,
)
from services.inference.model import stream_from_model
from services.inference.quoting import quote_best_lines, word_by_word
from services.plumbing import service, unless_caller_leaves

MODEL_URL = os.environ.get("MODEL_URL")
# Small, so that a short chat shows what happens when the history does not fit.
PROMPT_TOKENS = 1500
SYSTEM = "You are the assistant of an online shop. Answer briefly, from the documents and tool results."


class Recorded(BaseModel):
    message: dict[str, Any]


async def assemble(conversation: Conversation) -> Prompt:
    return await conversation.assemble(budget=PROMPT_TOKENS, system=SYSTEM, profile=True)


async def generate(request: Request) -> StreamingResponse:
    conversation = current_conversation()
    header = await conversation.header()
    prompt = await assemble(conversation)
    if MODEL_URL:
        return await unless_caller_leaves(request, stream_from_model(MODEL_URL, prompt, header.settings or Settings()))
    question = next((one.text for one in reversed(await conversation.messages()) if one.role == "user"), "")
    lines = quote_best_lines(prompt.messages, question)
    return StreamingResponse(word_by_word(lines, question), media_type="text/plain")


async def show_prompt(request: Request) -> JSONResponse:
    conversation = current_conversation()
    # A 404 if there is no such conversation.
    await conversation.header()
    prompt = await assemble(conversation)
    return JSONResponse({"messages": prompt.messages, "tokens": prompt.tokens, "snapshot": prompt.snapshot.to_dict()})


async def add_recorded_answer(request: Request) -> JSONResponse:
    """Assembles the prompt that a model would have been given, and stores what the recorded one answered."""
    answer = Recorded.model_validate_json(await request.body()).message
    conversation = current_conversation()
    # A recording brings its own system prompt, of any length.
    own_system = [message for message in await conversation.messages() if message.role in ("system", "developer")]
    prompt = await conversation.assemble(budget=PROMPT_TOKENS + sum(message.tokens for message in own_system))
    await conversation.append(answer)
    return JSONResponse({"tokens": prompt.tokens, "limit": prompt.snapshot.limit})


store = Store.from_env(service="inference")
app = service(
    Route("/generate", generate, methods=["POST"]),
    Route("/prompt", show_prompt),
    Route("/recorded", add_recorded_answer, methods=["POST"]),
)
app.add_middleware(ContextMiddleware, store=store, exempt=["/healthz"])

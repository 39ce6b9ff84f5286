"""Plays one turn of a recorded conversation, with each message written by the service whose kind it is."""

from typing import Any

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse

from ctxwire import current_conversation
from services.dialogue.peers import INFERENCE, ORDERS, call, gather_context


class RecordedTurn(BaseModel):
    messages: list[dict[str, Any]]


async def play_recorded_turn(request: Request) -> JSONResponse:
    turn = RecordedTurn.model_validate_json(await request.body())
    conversation = current_conversation()
    prompts = []
    async with conversation.turn():
        for message in turn.messages:
            if message.get("role") == "assistant":
                prompts.append((await call(f"{INFERENCE}/recorded", {"message": message})).json())
            elif message.get("role") == "tool":
                await call(f"{ORDERS}/recorded", {"message": message})
            else:
                await conversation.append(message)
                if message["role"] == "user" and isinstance(message["content"], str):
                    await gather_context(message["content"])
    return JSONResponse({"prompts": prompts})

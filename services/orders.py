"""A tool that answers with all of the caller's 500 orders: far more than a prompt can hold."""

import random
import time
from datetime import date, timedelta
from typing import Any

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from ctxwire import ContextMiddleware, Store, current_conversation
from services.plumbing import service

PRODUCTS = ["kettle", "desk lamp", "rain jacket", "headphones", "teapot", "backpack", "keyboard", "frying pan"]


class Call(BaseModel):
    ref: str


class Recorded(BaseModel):
    message: dict[str, Any]


def generate_orders(user_id: str) -> list[dict[str, object]]:
    dice = random.Random(user_id)
    return [
        {
            "order_id": f"ORD-{number:05d}",
            "placed": (date(2025, 1, 1) + timedelta(days=number)).isoformat(),
            "item": dice.choice(PRODUCTS),
            "total": f"{dice.uniform(5, 400):.2f}",
            "status": dice.choice(["processing", "shipped", "delivered", "returned"]),
            "tracking": f"TRK{dice.randrange(10**10):010d}",
        }
        for number in range(1, 501)
    ]


async def list_orders(request: Request) -> JSONResponse:
    call = Call.model_validate_json(await request.body())
    conversation = current_conversation()
    started = time.perf_counter()
    result = {"orders": generate_orders((await conversation.header()).owner.user_id)}
    # The result goes to the conversation. Only its version goes back over the wire.
    done = await conversation.add_tool_result(call.ref, result, duration=time.perf_counter() - started, key=call.ref)
    return JSONResponse({"version": done.version})


async def add_recorded_result(request: Request) -> JSONResponse:
    done = await current_conversation().append(Recorded.model_validate_json(await request.body()).message)
    return JSONResponse({"version": done.version})


store = Store.from_env(service="orders")
app = service(
    Route("/orders", list_orders, methods=["POST"]), Route("/recorded", add_recorded_result, methods=["POST"])
)
app.add_middleware(ContextMiddleware, store=store, exempt=["/healthz"])

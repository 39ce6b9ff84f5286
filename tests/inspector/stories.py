"""The conversations that the browser looks at. Each returns the prompts that its tests need."""

import base64
import json
import struct
import zlib

from ctxwire import Document, use_token
from tests.inspector.support import FORGOTTEN
from tests.support.chat import alice, answered, assistant, calling, orders, result, small_talk, user

TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Today's.", "parameters": {}}}]
FAR_ORDER = "A05990"


def picture():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 40, 30, 8, 0, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress((b"\0" + bytes(range(0, 240, 6))) * 30, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


async def rich(store):
    """An image between texts, a speaker's name, reasoning, and parallel calls that are answered out of order."""
    conversation = alice(store, "rich")
    image = {"type": "image_url", "image_url": {"url": picture()}}
    content = [{"type": "text", "text": "Look at"}, image, {"type": "text", "text": "and tell me the weather."}]
    asking = calling("call_w", name="weather", arguments='{"city":"Oslo"}') | {"reasoning_content": "Two look-ups."}
    asking["tool_calls"] += calling("call_t", name="tides")["tool_calls"]
    _, tides = (await conversation.append(user(content) | {"name": "ann"}, asking)).tool_calls
    await conversation.add_tool_result(tides, "High at noon.")
    await conversation.append(result("call_w", "Sleet."))
    return await conversation.assemble(budget=5000, system="Be brief.", tools=TOOLS)


async def shop(store, keyring):
    """A call that fails, its retry in the same request, a call that asks for more, and one that drops the result."""
    conversation = alice(store, "shop")
    filler = " ".join(f"Clause {n} covers parcel {n}." for n in range(200))
    await conversation.add_documents(Document("terms", f"{filler} Kettles have a Warranty of two years."))
    await conversation.append(user("Where is order A00305?"))
    await answered(conversation, orders(), tool="list_orders")
    with use_token(keyring.mint("shop", user_id="alice", request_id="shop-1", trace_id="legacy-trace")):
        failed = await conversation.assemble(budget=1500)
        retried = await conversation.assemble(budget=900, documents=[Document("note", "Ships from Porto.")])
        await conversation.append(assistant("It is in town 16."))
    await conversation.add_documents(Document("terms", "No returns."))
    await conversation.append(user("And A00123?"))
    await conversation.assemble(budget=700)
    await conversation.append(assistant("Town 4."), *small_talk(20), user("Thanks."))
    return failed, retried, await conversation.assemble(budget=200, policy="window")


async def long(store):
    """More entries than a page has, and more calls than the store keeps."""
    conversation = alice(store, "long")
    await conversation.append(user(FORGOTTEN))
    await answered(conversation, json.dumps(orders(6000)))
    await conversation.append(assistant("Noted."))
    for turn in range(5):
        await conversation.append(*small_talk(30, 30 * turn), user("Who breeds llamas?"))
        prompt = await conversation.assemble(budget=300, policy="window")
        await conversation.append(assistant("Your aunt."))
    return prompt

"""Sends requests on bare streams, so that it takes little of the processor from what is measured."""

import asyncio
import json
import re
import secrets
from collections.abc import Generator
from itertools import count
from time import perf_counter

from benchmarks.processes import KEY, Server

CONNECTIONS = 8
# It yields requests, and is sent the body of each answer.
Caller = Generator[bytes, bytes | None, None]
# A caller goes on in the next round where it has left off.
_last_answers: dict[Caller, bytes] = {}
_RESPONSE_ID = re.compile(rb'"id":"(resp_[^"]+)"')
_LENGTH = re.compile(rb"(?i)content-length: (\d+)")


def request(path: str, conversation_id: str | None, number: int, **options: object) -> bytes:
    text = f"Where is my order ORD-{number:05}? I was told on Monday that it would be here by now."
    message = {"role": "user", "content": text}
    field = "input" if path.endswith("responses") else "messages"
    body = json.dumps({"model": "m", field: [message], **options}, separators=(",", ":"))
    named = f"X-Conversation-Id: {conversation_id}\r\n" if conversation_id else ""
    return (
        f"POST {path} HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {KEY}\r\n{named}"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


def conversations(path: str, turns: int | None) -> Caller:
    """One after another, each of so many turns. With None, the requests name no conversation."""
    while True:
        name = turns and secrets.token_hex(8)
        for turn in range(turns) if turns else count():
            yield request(path, name, turn)


def chains(path: str, turns: int) -> Caller:
    """Responses that each name the one before."""
    while True:
        previous = {}
        for turn in range(turns):
            answer = yield request(path, None, turn, **previous)
            previous = {"previous_response_id": _RESPONSE_ID.search(answer)[1].decode()}


async def rate(server: Server, callers: list[Caller], seconds: float, holding: bytes = b"left the depot") -> float:
    """Answers a second, each of which is checked."""

    async def call(requests: Caller) -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        answers = 0
        while perf_counter() < start + seconds:
            writer.write(requests.send(_last_answers.get(requests)))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(_LENGTH.search(head)[1]))
            assert (head[9:12], holding in body) == (b"200", True), head + body
            _last_answers[requests] = body
            answers += 1
        writer.close()
        return answers

    start = perf_counter()
    return sum(await asyncio.gather(*map(call, callers))) / (perf_counter() - start)


async def first_word(server: Server, path: str, earlier_turns: int) -> float:
    """Milliseconds until the first word of a streamed answer, on a connection that has made so many turns."""
    name = secrets.token_hex(8)
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    for turn in range(earlier_turns):
        writer.write(request(path, name, turn))
        await reader.readexactly(int(_LENGTH.search(await reader.readuntil(b"\r\n\r\n"))[1]))
    # The last turn may still be ending.
    await asyncio.sleep(0.02)
    start = perf_counter()
    writer.write(request(path, name, earlier_turns, stream=True))
    await reader.readuntil(b"word ")
    took = perf_counter() - start
    writer.close()
    return 1000 * took


async def hold_streams(server: Server, path: str, streams: int, seconds: float) -> tuple[int, float]:
    """How many are still getting their events after all have been open so long, and the server's MB then."""
    opening = asyncio.Semaphore(50)

    async def begin() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        async with opening:
            reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
            writer.write(request(path, secrets.token_hex(8), 0, stream=True))
            await reader.readuntil(b"word ")
            return reader, writer

    async def is_live(reader: asyncio.StreamReader) -> bool:
        await reader.read(2**20)
        return b"word " in await asyncio.wait_for(reader.read(2**20), 10)

    opened = await asyncio.gather(*(begin() for _ in range(streams)))
    await asyncio.sleep(seconds)
    megabytes = server.megabytes()
    live = sum(await asyncio.gather(*(is_live(reader) for reader, _ in opened)))
    for _, writer in opened:
        writer.close()
    return live, megabytes

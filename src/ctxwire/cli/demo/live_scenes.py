"""The demo's scenes in which something happens to an answer that is under way."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import httpx

from ctxwire.cli.demo.deployment import Deployment
from ctxwire.cli.demo.processes import DemoFailed
from ctxwire.cli.demo.report import Report

_AGENT = "Hello, this is a human agent. I will take it from here."
_WITH_A_HUMAN = "with a human"


class _Event(NamedTuple):
    id: str | None
    kind: str
    data: dict[str, Any]


class LiveScenes:
    def __init__(self, deployment: Deployment, report: Report, conversation_id: str, *, has_model: bool) -> None:
        self._deployment = deployment
        self._report = report
        self._conversation_id = conversation_id
        self._has_model = has_model
        self._headers = deployment.headers("alice", conversation_id) | {"accept": "text/event-stream"}

    def resume(self) -> None:
        with self._ask("What if my parcel arrives damaged?") as response:
            first = self._first_chunk(self._events_in(response))
        self._report.print(f"\n  The page reloads, and comes back with Last-Event-ID: {first.id}", "dim")
        path = f"/v1/conversations/{self._conversation_id}/events?until_idle=true"
        headers = self._headers | {"last-event-id": str(first.id)}
        with self._deployment.client.stream("GET", path, headers=headers) as response:
            self._report.print("  rest:   ", end="")
            rest, _ = self._to_the_end(self._events_in(response))
        stored = self._deployment.stored_messages("alice", self._conversation_id)[-1]
        self._report.check(
            first.data["text"] + rest == stored.text and not stored.is_incomplete,
            "the answer went on without its client, who missed nothing and got nothing twice",
        )

    def take_over(self) -> None:
        with self._ask("Tell me slowly: how do I cancel an order?") as response:
            events = self._events_in(response)
            first = self._first_chunk(events)
            listed = asyncio.run(self._step_in())
            rest, last_kind = self._to_the_end(events)
        self._report.print(f"  agent: {_AGENT}", "cyan")
        answer, of_agent = self._deployment.stored_messages("alice", self._conversation_id)[-2:]
        # A real model may have finished first.
        is_cut = answer.is_incomplete or self._has_model
        self._report.check(last_kind == "end" and is_cut, "the answer stopped, and its stream ended cleanly")
        self._report.check(
            (answer.text, of_agent.text) == (first.data["text"] + rest, _AGENT),
            "what was said is stored, before the agent's message",
        )
        self._report.check(self._conversation_id in listed, f'the list of those "{_WITH_A_HUMAN}" has it')

    async def _step_in(self) -> list[str]:
        """Does what an agent's console would, in a process of its own. Returns the ids in the agents' list."""
        store = self._deployment.store
        conversation = store.conversation(self._conversation_id, user_id="alice", tenant_id="acme", actor_id="agent")
        async with conversation.turn(take_over=True):
            await conversation.append({"role": "assistant", "content": _AGENT})
            await conversation.add_labels(_WITH_A_HUMAN)
        page = await store.conversations(tenant_id="acme", label=_WITH_A_HUMAN)
        return [overview.conversation_id for overview in page.items]

    def _ask(self, message: str) -> AbstractContextManager[httpx.Response]:
        self._report.print(f"  alice: {message}", "cyan")
        self._report.print("  answer: ", end="")
        return self._deployment.client.stream("POST", "/chat", json={"message": message}, headers=self._headers)

    def _events_in(self, response: httpx.Response) -> Iterator[_Event]:
        """Yields the events, and prints the text of the chunks."""
        self._deployment.require_success(response, "The stream")
        unread = b""
        for piece in response.iter_bytes():
            *blocks, unread = (unread + piece).split(b"\n\n")
            for block in blocks:
                fields = dict(line.decode().partition(": ")[::2] for line in block.splitlines())
                if "event" in fields:
                    event = _Event(fields.get("id"), fields["event"], json.loads(fields["data"]))
                    if event.kind == "chunk":
                        self._report.print(event.data["text"].replace("\n", "\n          "), end="")
                    yield event

    def _first_chunk(self, events: Iterator[_Event]) -> _Event:
        first = next((event for event in events if event.kind == "chunk"), None)
        if first is None:
            raise DemoFailed("The answer has no words.")
        return first

    def _to_the_end(self, events: Iterator[_Event]) -> tuple[str, str | None]:
        """Returns the text of the chunks that are left, and the kind of the last event."""
        rest = list(events)
        self._report.print("")
        return "".join(event.data["text"] for event in rest if event.kind == "chunk"), rest[-1].kind if rest else None

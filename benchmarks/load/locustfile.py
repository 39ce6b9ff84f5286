"""Each user has a conversation, and sends three messages for each read of its context."""

import json
import os
import secrets
from pathlib import Path

from locust import FastHttpUser, between, events, task

from ctxwire import Keyring

keyring = Keyring.from_env()
# By conversation: the version and the text of each message that the server acknowledged.
acknowledged: dict[str, list[tuple[int, str]]] = {}


class Chatter(FastHttpUser):
    wait_time = between(0.5, 2)
    # A retry would hide an error.
    max_retries = 0

    def on_start(self) -> None:
        name = secrets.token_hex(8)
        self.headers = keyring.mint(name, user_id=name, ttl=3600).headers
        self.sent = acknowledged[name] = []

    @task(3)
    def send_a_message(self) -> None:
        text = f"Where is my order {secrets.token_hex(6)}? I was told on Monday that it would be here by now."
        body = {"messages": [{"role": ("user", "assistant")[len(self.sent) % 2], "content": text}]}
        answer = self.client.post("/v1/conversation/messages", name="send", json=body, headers=self.headers)
        if answer.status_code == 200:
            self.sent.append((answer.json()["version"], text))

    @task(1)
    def read_the_context(self) -> None:
        path = "/v1/conversation/messages?last=20"
        with self.client.get(path, name="read", headers=self.headers, catch_response=True) as answer:
            expected = [text for _, text in self.sent[-20:]]
            if answer.status_code == 200 and [one["content"] for one in answer.json()["messages"]] != expected:
                answer.failure("These are not the last 20 messages.")


@events.quitting.add_listener
def save(environment, **_) -> None:
    figures = {
        one.name: [one.num_requests, one.num_failures, *map(one.get_response_time_percentile, (0.5, 0.99))]
        for one in environment.stats.entries.values()
    }
    errors = [f"{one.occurrences} times: {one.error!r}" for one in environment.stats.errors.values()]
    errors += [one["msg"] for one in environment.runner.exceptions.values()]
    Path(os.environ["OUTCOME"]).write_text(json.dumps({"figures": figures, "errors": errors, "sent": acknowledged}))

"""The conversation that the demo plays, and what it checks along the way."""

import json
import secrets
import shlex
from typing import Any, NamedTuple

from ctxwire.cli.demo.deployment import APPS, Deployment
from ctxwire.cli.demo.inspector import inspecting
from ctxwire.cli.demo.live_scenes import LiveScenes
from ctxwire.cli.demo.processes import DemoFailed
from ctxwire.cli.demo.report import Report
from ctxwire.counting import TokenCounter
from ctxwire.model.identity import Address
from ctxwire.propagation.keyring import Keyring
from ctxwire.propagation.keys import generate_keys, parse_keys


class Answer(NamedTuple):
    text: str
    hops: list[dict[str, Any]]


class Story:
    def __init__(self, deployment: Deployment, report: Report, *, has_model: bool) -> None:
        self._deployment = deployment
        self._report = report
        self._has_model = has_model
        # New on every run, so that nothing can know them but by reading the conversation.
        self._conversation_id = f"demo-{secrets.token_hex(4)}"
        self._door_code = str(100_000 + secrets.randbelow(900_000))
        self._order_id = f"ORD-{100 + secrets.randbelow(300):05d}"

    def play(self) -> None:
        live = LiveScenes(self._deployment, self._report, self._conversation_id, has_model=self._has_model)
        scenes = {
            "Services share one conversation": self._share,
            "A large tool result is compressed": self._compress,
            "A fact from an earlier turn is recalled": self._recall,
            "A retried request gets the stored answer": self._retry,
            "A client that reloads gets the rest of its answer": live.resume,
            "A human agent takes over": live.take_over,
            "A forged token is refused": self._forge,
            "Another user with the same conversation id sees nothing": self._isolate,
        }
        for number, (title, scene) in enumerate(scenes.items(), start=1):
            self._report.heading(f"{number}. {title}")
            scene()

    def chat(self) -> None:
        with inspecting(self._deployment.store, Address("acme", "alice", None, None, self._conversation_id)) as url:
            self._report.heading("See what the model was given, and why:")
            self._report.print(f"  {url}")
            self._take_messages()

    def _take_messages(self) -> None:
        headers = self._deployment.headers("alice", self._conversation_id)
        options = [word for name, value in headers.items() for word in ("-H", f"{name}: {value}")]
        curl = ["curl", *options, "-d", '{"message": "Hello"}', f"{self._deployment.urls['gateway']}/chat"]
        self._report.heading("Type as alice. Ctrl-D or Ctrl-C ends the demo. From another terminal:")
        self._report.print(f"  {shlex.join(curl)}", "dim")
        while True:
            try:
                message = input("\n  alice: ").strip()
                if message:
                    self._say("alice", message, echo=False)
            except DemoFailed as error:
                self._report.print(f"  {error}", "red")
            except EOFError:
                return

    def _share(self) -> None:
        self._say("alice", f"Hello! For deliveries, my door code is {self._door_code}. How long does shipping take?")
        self._say("alice", "退货政策是什么？")
        prompt = self._prompt_text("user")
        self._report.check("3 to 5 working days" in prompt and "30天" in prompt, "retrieval's pages reach the prompt")
        self._report.check("Lisbon" in prompt, "the profile reaches the prompt")

    def _compress(self) -> None:
        answer = self._say("alice", f"Where is my order {self._order_id}?")
        self._report.check(
            {hop["service"] for hop in answer.hops if hop["has_token"]} == set(APPS)
            and len({hop["trace_id"] for hop in answer.hops}) == 1,
            "the token went from the gateway through five services, in one trace",
        )
        stored = self._deployment.stored_messages("alice", self._conversation_id)
        result = next(message for message in stored if message.role == "tool")
        orders = json.loads(result.content)["orders"]
        wanted = next(order for order in orders if order["order_id"] == self._order_id)
        compressed = self._prompt_text("tool")
        tokens = TokenCounter().text(compressed)
        self._report.check(
            0 < tokens < result.tokens and json.dumps(wanted, separators=(",", ":")) in compressed,
            f"{len(orders)} orders went from {result.tokens:,} tokens to {tokens:,}, with {self._order_id} whole",
        )
        note = compressed.rpartition("\n")[2]
        self._report.check(f"artifact {result.artifact_id}" in note, f"the prompt says what it left out: {note}")
        absent = next(order for order in orders if order["order_id"] not in compressed)
        found = self._deployment.search_artifact(
            "alice", self._conversation_id, result.artifact_id or "", absent["order_id"]
        )
        self._report.check(
            absent["tracking"] in (found or ""), f"another process finds {absent['order_id']} in the original"
        )
        self._check_quoted(answer, wanted["tracking"], "the order's tracking number")

    def _recall(self) -> None:
        answer = self._say("alice", "What was my door code?")
        self._report.check(self._door_code in self._prompt_text("user"), "the first turn's door code is in the prompt")
        self._check_quoted(answer, self._door_code, "the door code")

    def _retry(self) -> None:
        question = "Is there a warranty on a kettle?"
        key = secrets.token_hex(8)
        first = self._say("alice", question, key=key)
        before = self._get("alice", "/chat/messages")
        second = self._say("alice", question, key=key)
        self._report.check(
            second.text == first.text
            and [hop["service"] for hop in second.hops] == ["gateway", "dialogue"]
            and self._get("alice", "/chat/messages") == before,
            "the same answer came back, with no call to inference and nothing stored twice",
        )

    def _forge(self) -> None:
        forgers_keyring = Keyring(parse_keys(generate_keys("demo", "ed25519")[0]))
        forged = forgers_keyring.mint(self._conversation_id, user_id="alice", tenant_id="acme").headers
        answer = self._deployment.client.get(f"{self._deployment.urls['dialogue']}/chat/messages", headers=forged)
        self._report.check(
            answer.status_code == 401,
            f"a token for alice, signed with another key, got {answer.status_code}: {answer.json().get('detail')}",
        )

    def _isolate(self) -> None:
        self._report.check(self._get("bob", "/chat/messages") == {"messages": []}, "bob's history is empty")
        answer = self._say("bob", "What was my door code?")
        seen = answer.text + json.dumps(self._get("bob", "/prompt")["messages"])
        self._report.check(self._door_code not in seen, "alice's door code is in neither bob's prompt nor his answer")

    def _say(self, user_id: str, message: str, *, key: str | None = None, echo: bool = True) -> Answer:
        if echo:
            self._report.print(f"  {user_id}: {message}", "cyan")
        headers = self._deployment.headers(user_id, self._conversation_id)
        if key:
            headers["idempotency-key"] = key
        with self._deployment.client.stream("POST", "/chat", json={"message": message}, headers=headers) as response:
            self._deployment.require_success(response, "The message")
            hops = self._deployment.hops(response.headers["x-request-id"])
            self._report.hops(hops)
            self._report.print("  answer: ", end="")
            text = ""
            for chunk in response.iter_text():
                self._report.print(chunk.replace("\n", "\n          "), end="")
                text += chunk
        self._report.print("")
        return Answer(text, hops)

    def _get(self, user_id: str, path: str) -> Any:
        response = self._deployment.client.get(path, headers=self._deployment.headers(user_id, self._conversation_id))
        self._deployment.require_success(response, f"GET {path}")
        return response.json()

    def _prompt_text(self, role: str) -> str:
        messages = self._get("alice", "/prompt")["messages"]
        return "\n".join(message["content"] for message in messages if message["role"] == role)

    def _check_quoted(self, answer: Answer, fact: str, what: str) -> None:
        # What a real model makes of a good prompt is not ctxwire's to promise.
        if not self._has_model:
            self._report.check(fact in answer.text, f"the answer has {what}")

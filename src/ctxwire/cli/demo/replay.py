"""Sends recorded conversations through the gateway and the services, and reads them back."""

import secrets
import time
from collections import Counter
from pathlib import Path

from ctxwire.cli.demo.deployment import Deployment
from ctxwire.cli.demo.report import Report
from ctxwire.cli.terminal import progress
from ctxwire.conversation.log.entries import Author, Change
from ctxwire.errors import CtxwireError, InvalidInput
from ctxwire.formats.given import check_chat_message
from ctxwire.model.messages import ChatMessage
from ctxwire.model.values import from_json, to_json

_FORM = 'Each line must be one conversation: a list of OpenAI chat messages, or an object with one in "messages".'


def read_recordings(path: Path) -> dict[int, list[ChatMessage]]:
    """Returns the file's conversations by line number."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error

    recordings = {}
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if line.strip():
                recordings[number] = _parse(line.strip())
        except CtxwireError as error:
            raise InvalidInput(f"{path}, line {number}: {error}") from error
    if not recordings:
        raise InvalidInput(f"{path} holds no conversation. {_FORM}")
    return recordings


def _parse(line: str) -> list[ChatMessage]:
    try:
        recorded = from_json(line.encode())
    except ValueError as error:
        raise InvalidInput(f"Not JSON ({str(error).replace('line 1 ', '')}). {_FORM}") from error
    messages = recorded.get("messages") if isinstance(recorded, dict) else recorded
    if not isinstance(messages, list) or not messages:
        raise InvalidInput(_FORM)
    checked = list(map(check_chat_message, messages))
    # A trial write, so that what the store would refuse is reported with its line.
    trial = Change(Author())
    for message in checked:
        trial.add_message(message)
    return checked


def play_recordings(deployment: Deployment, report: Report, recordings: dict[int, list[ChatMessage]]) -> None:
    report.heading(f"Replaying {len(recordings)} recorded conversations")
    run = secrets.token_hex(4)
    started = time.monotonic()
    changed = []
    prompts = []
    writers: Counter[str | None] = Counter()
    with progress("Replaying", len(recordings)) as advance:
        for number, recorded in recordings.items():
            conversation_id = f"replay-{run}-{number}"
            headers = deployment.headers("alice", conversation_id)
            for turn in _turns(recorded):
                response = deployment.client.post("/chat/recorded", json={"messages": turn}, headers=headers)
                deployment.require_success(response, f"The conversation on line {number}")
                prompts += response.json()["prompts"]

            stored = deployment.stored_messages("alice", conversation_id)
            writers.update(message.service for message in stored)
            # As JSON, so that the order of the fields counts too.
            if to_json([message.body for message in stored]) != to_json(recorded):
                changed.append(number)
            advance(1)

    by_service = ", ".join(f"{count} by {service}" for service, count in writers.most_common())
    report.print(f"  {writers.total()} messages written in {time.monotonic() - started:.1f} s: {by_service}")
    report.check(
        not changed,
        f"{len(recordings) - len(changed)} of {len(recordings)} conversations came back from the store unchanged"
        + "".join(f"; line {number} differs" for number in changed),
    )
    report.check(
        all(prompt["tokens"] <= prompt["limit"] for prompt in prompts),
        f"{len(prompts)} prompts were assembled on the way, each within its budget",
    )


def _turns(messages: list[ChatMessage]) -> list[list[ChatMessage]]:
    turns: list[list[ChatMessage]] = []
    for message in messages:
        if not turns or message["role"] == "user":
            turns.append([])
        turns[-1].append(message)
    return turns

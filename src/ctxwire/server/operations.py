"""The server's operations, each a thin call on the current conversation. HTTP and gRPC both serve this list."""

import asyncio
import base64
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_type_hints

from pydantic import ValidationError

from ctxwire.assembly.prompt import Budget
from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.messages.writer import Appended
from ctxwire.conversation.queue.result_queue import ResultQueue
from ctxwire.errors import BudgetTooSmall, CtxwireError, InvalidInput
from ctxwire.formats.tool_calls import pair_calls, version_of
from ctxwire.model.header import Document
from ctxwire.server import describe, shapes

F = TypeVar("F", bound=Callable[..., Any])
# Which side of an operation is a stream of its shape, if either is.
Streams = Literal["requests", "answers", None]

ROOT = "/v1/conversation"
# In bytes: the largest write, with room for base64.
LARGEST_REQUEST = 64 * 2**20
# How often a reply that waits for its next piece looks whether it was stopped.
_SECONDS_BETWEEN_LOOKS = 0.1


class NotFound(CtxwireError):
    """The conversation has no such thing, or this server does not."""

    status = 404


class Job(NamedTuple):
    """What an operation runs with, beside its arguments. `key` is the request's Idempotency-Key."""

    conversation: Conversation
    key: str | None
    queue: ResultQueue | None


class Operation(NamedTuple):
    """One thing that the server does. `takes` and `gives` are the shapes of its request and its answer."""

    method: str
    path: str
    status: int
    takes_key: bool
    takes: type[shapes.Asked]
    gives: type
    run: Callable[[Job, Any], Any]
    streams: Streams

    @property
    def name(self) -> str:
        """This is its name in gRPC and OpenAPI, such as AddToolResult."""
        return self.run.__name__.title().replace("_", "")

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT")

    def parse(self, given: object, *, strict: bool = True) -> shapes.Asked:
        """Checks a request against `takes`. Raises InvalidInput for the first fault."""
        try:
            return self.takes.model_validate(given, strict=strict)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "The request"
            raise InvalidInput(f"{place}: {fault['msg']}.") from None


OPERATIONS: list[Operation] = []


def _operation(
    method: str, path: str, *, status: int = 200, takes_key: bool = False, streams: Streams = None
) -> Callable[[F], F]:
    """Adds a function to OPERATIONS. Its annotations give the shapes, and its docstring the summary in OpenAPI."""

    def register(run: F) -> F:
        _job, takes, gives = get_type_hints(run).values()
        takes = get_args(takes)[0] if streams == "requests" else takes
        gives = get_args(gives)[0] if streams == "answers" else gives
        OPERATIONS.append(Operation(method, ROOT + path, status, takes_key, takes, gives, run, streams))
        return run

    return register


@_operation("GET", "")
async def get_conversation(job: Job, _: shapes.Asked) -> shapes.Overview:
    """Returns the conversation's version, status and pinned settings. It is not found until the first write."""
    header = await job.conversation.header()
    return {
        "conversation_id": header.conversation_id,
        "title": header.title,
        "labels": header.labels,
        "version": header.version,
        "status": header.status,
        "turn_count": header.turn_count,
        "tokens_used": header.tokens_used,
        "settings": asdict(header.settings) if header.settings else None,
    }


@_operation("POST", "/messages", takes_key=True)
async def append(job: Job, asked: shapes.Append) -> shapes.Appended:
    """Adds messages, all or none."""
    done = await job.conversation.append(
        *asked.messages,
        key=job.key,
        expect_version=asked.expect_version,
        metadata=asked.metadata,
        rewind_to=asked.rewind_to,
    )
    if done.tool_calls and any(message.get("role") != "assistant" for message in asked.messages):
        done = await _with_results(job.conversation, done)
    return describe.write(done)


@_operation("GET", "/messages")
async def list_messages(job: Job, asked: shapes.Range) -> shapes.Messages:
    """Returns the messages between two versions, or the last few of them, oldest first."""
    found = await job.conversation.messages(last=asked.last, after=asked.after, before=asked.before)
    return describe.messages(found)


@_operation("GET", "/answers")
async def list_answers(job: Job, asked: shapes.Version) -> shapes.Messages:
    """Returns all the answers that a question has had, also those that a regeneration has hidden."""
    return describe.messages(await job.conversation.answers_to(asked.version))


@_operation("PUT", "/title")
async def set_title(job: Job, asked: shapes.Title) -> shapes.Nothing:
    """Sets the title. With none, it is again the start of the first user message."""
    await job.conversation.set_title(asked.title)
    return {}


@_operation("POST", "/labels")
async def change_labels(job: Job, asked: shapes.Labels) -> shapes.Nothing:
    """Removes some labels, and then adds some."""
    if asked.remove:
        await job.conversation.remove_labels(*asked.remove)
    if asked.add:
        await job.conversation.add_labels(*asked.add)
    return {}


@_operation("POST", "/reply", takes_key=True, streams="requests")
async def reply(job: Job, pieces: AsyncIterator[shapes.Piece]) -> shapes.Replied:
    """Stores an answer that arrives piece by piece, and shows it to its followers. It answers early after a stop."""
    first = await anext(pieces, None)
    async with job.conversation.reply(key=job.key, metadata=first.metadata if first else None) as answer:
        piece = first
        while piece:
            answer.add(piece.chunk)
            reading = asyncio.ensure_future(anext(pieces, None))
            try:
                # The caller may be waiting for a silent model, and must hear of a stop all the same.
                while not (reading.done() or answer.stopped):
                    await asyncio.wait([reading], timeout=_SECONDS_BETWEEN_LOOKS)
            finally:
                reading.cancel()
            piece = None if answer.stopped else reading.result()
    return {"stopped": answer.stopped, "stored": describe.write(answer.stored) if answer.stored else None}


@_operation("GET", "/events", streams="answers")
def follow(job: Job, asked: shapes.Follow) -> AsyncGenerator[shapes.Event, None]:
    """Sends each new message, and the chunks of an answer under way. Over HTTP, these are server-sent events."""
    return describe.events(job.conversation.follow(after=asked.after, until_idle=asked.until_idle))


@_operation("POST", "/stop")
async def stop(job: Job, _: shapes.Asked) -> shapes.Stopped:
    """Ends the answer under way, and waits until what it has said is stored."""
    return {"stopped": await job.conversation.stop()}


@_operation("POST", "/assemble")
async def assemble(job: Job, asked: shapes.Assemble) -> shapes.Prompt:
    """Returns a valid prompt within the budget."""
    if asked.reserve is not None and asked.reserve >= asked.budget:
        raise BudgetTooSmall(asked.budget, asked.reserve + 1)
    prompt = await job.conversation.assemble(
        budget=asked.budget if asked.reserve is None else Budget(asked.budget, asked.reserve),
        query=asked.query,
        system=asked.system,
        tools=asked.tools,
        documents=_to_documents(asked.documents),
        model=asked.model,
    )
    answer: shapes.Prompt = {"messages": [], "tokens": prompt.tokens, "snapshot": prompt.snapshot.to_dict()}
    if asked.format == "responses":
        answer["messages"] = prompt.to_responses()["input"]
    elif asked.format == "anthropic":
        request = prompt.to_anthropic()
        answer["messages"] = [dict(message) for message in request["messages"]]
        if "system" in request:
            answer["system"] = request["system"]
    else:
        answer["messages"] = [dict(message) for message in prompt.messages]
    return answer


@_operation("GET", "/state")
async def get_state(job: Job, _: shapes.Asked) -> shapes.State:
    """Returns all fields of the shared state."""
    return {"state": await job.conversation.state()}


@_operation("PUT", "/state")
async def set_state(job: Job, asked: shapes.SetState) -> shapes.Nothing:
    """Sets one field, and leaves the others."""
    await job.conversation.set_state(asked.name, asked.value, short_lived=asked.short_lived)
    return {}


@_operation("GET", "/documents")
async def list_documents(job: Job, _: shapes.Asked) -> shapes.Documents:
    """Returns the loaded documents, in order of id."""
    documents = await job.conversation.documents()
    return {"documents": [shapes.Document(**asdict(document)) for document in documents]}


@_operation("POST", "/documents")
async def add_documents(job: Job, asked: shapes.AddDocuments) -> shapes.Changed:
    """Loads documents for later prompts. Answers with the ids that are new or have changed."""
    return {"ids": await job.conversation.add_documents(*_to_documents(asked.documents))}


@_operation("DELETE", "/documents")
async def remove_document(job: Job, asked: shapes.DocumentId) -> shapes.Changed:
    """Removes a document. Answers with its id if it was loaded."""
    return {"ids": await job.conversation.remove_documents(asked.id)}


@_operation("POST", "/tool-results", takes_key=True)
async def add_tool_result(job: Job, asked: shapes.Result) -> shapes.Appended:
    """Records the result of a call."""
    done = await job.conversation.add_tool_result(**_result_arguments(asked), key=job.key)
    return describe.write(done)


@_operation("POST", "/tool-events", status=202, takes_key=True)
async def publish_tool_result(job: Job, asked: shapes.Result) -> shapes.Published:
    """Queues the result of a call, for a worker to record. It needs a store on Redis."""
    if job.queue is None:
        raise NotFound("This server has no queue, since its store is not on Redis. Record the result directly.")
    return {"id": await job.queue.publish(**_result_arguments(asked), key=job.key)}


@_operation("GET", "/tool-calls")
async def list_tool_calls(job: Job, asked: shapes.Patience) -> shapes.Calls:
    """Returns the newest turn's calls in order, once each has a result or the wait is over."""
    calls = await job.conversation.wait_for_results(timeout=asked.wait)
    return {"tool_calls": [describe.call(call) for call in calls]}


@_operation("GET", "/artifacts/{id}")
async def get_artifact(job: Job, asked: shapes.ReadArtifact) -> shapes.Artifact:
    """Returns the original of a result, or what it has on a query."""
    if asked.query is None:
        found = await job.conversation.artifact(asked.id)
    else:
        found = await job.conversation.search_artifact(asked.id, asked.query, budget=asked.budget)
    if found is None:
        raise NotFound("The conversation has no such artifact.")
    if isinstance(found, str):
        return {"text": found}
    return {"content_base64": base64.b64encode(found).decode()}


@_operation("POST", "/turn")
async def take_turn(job: Job, asked: shapes.TakeTurn) -> shapes.Turn:
    """Takes the turn. A request that carries the current one gets that."""
    turn = await job.conversation.take_turn(wait=asked.wait, take_over=asked.take_over)
    return {"turn": turn.id, "lease": turn.lease}


@_operation("PUT", "/turn")
async def renew_turn(job: Job, _: shapes.Asked) -> shapes.Turn:
    """Extends the turn that the request carries."""
    turn = await job.conversation.renew_turn()
    return {"turn": turn.id, "lease": turn.lease}


@_operation("DELETE", "/turn")
async def release_turn(job: Job, _: shapes.Asked) -> shapes.Nothing:
    """Ends the turn that the request carries, if that is still the current one."""
    await job.conversation.release_turn()
    return {}


def _to_documents(given: list[shapes.Document]) -> list[Document]:
    return [Document(**vars(document)) for document in given]


def _result_arguments(asked: shapes.Result) -> dict[str, Any]:
    """Returns the keyword arguments that both `add_tool_result` and `publish` take."""
    arguments = dict(vars(asked))
    encoded = arguments.pop("result_base64")
    if encoded is not None:
        if asked.result is not None:
            raise InvalidInput("Give result or result_base64, not both.")
        arguments["result"] = base64.b64decode(encoded)
    return arguments


async def _with_results(conversation: Conversation, done: Appended) -> Appended:
    """Gives each call the result that the same write had for it.

    Only the results are taken from the store, since the arguments there may be redacted.
    """
    first_version = version_of(done.tool_calls[0].ref)
    written = await conversation.messages(after=first_version - 1, before=done.version + 1)
    results = {call.ref: call.result for calls in pair_calls(written).values() for call in calls}
    return replace(done, tool_calls=[replace(call, result=results.get(call.ref)) for call in done.tool_calls])

"""The server's operations, each a thin call on the current conversation. HTTP and gRPC both serve this list."""

import base64
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from typing import Any, NamedTuple, TypeVar, get_type_hints

from pydantic import ValidationError

from ctxwire.assembly.prompt import Budget
from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.messages.writer import Appended
from ctxwire.conversation.queue.result_queue import ResultQueue
from ctxwire.counting import as_text
from ctxwire.errors import BudgetTooSmall, CtxwireError, InvalidInput
from ctxwire.model.header import Document
from ctxwire.model.tools import ToolCall, pair_calls, version_of
from ctxwire.server import shapes

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

ROOT = "/v1/conversation"
# The largest write, with room for base64.
LARGEST_REQUEST = 64 * 2**20


class NotFound(CtxwireError):
    status = 404


class Job(NamedTuple):
    conversation: Conversation
    key: str | None
    queue: ResultQueue | None


class Operation(NamedTuple):
    method: str
    path: str
    status: int
    takes_key: bool
    takes: type[shapes.Asked]
    gives: type
    run: Callable[[Job, Any], Awaitable[Any]]

    @property
    def name(self) -> str:
        return self.run.__name__.title().replace("_", "")

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT")

    def parse(self, given: object, *, strict: bool = True) -> shapes.Asked:
        try:
            return self.takes.model_validate(given, strict=strict)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InvalidInput(f"{'.'.join(map(str, fault['loc'])) or 'The request'}: {fault['msg']}.") from None


OPERATIONS: list[Operation] = []


def _at(method: str, path: str, *, status: int = 200, takes_key: bool = False) -> Callable[[F], F]:
    def register(run: F) -> F:
        _, takes, gives = get_type_hints(run).values()
        OPERATIONS.append(Operation(method, ROOT + path, status, takes_key, takes, gives, run))
        return run

    return register


@_at("GET", "")
async def get_conversation(job: Job, _: shapes.Asked) -> shapes.Overview:
    """Its version, status and pinned settings. Not found until the first write."""
    header = await job.conversation.header()
    return {
        "conversation_id": header.conversation_id,
        "version": header.version,
        "status": header.status,
        "turn_count": header.turn_count,
        "tokens_used": header.tokens_used,
        "settings": asdict(header.settings) if header.settings else None,
    }


@_at("POST", "/messages", takes_key=True)
async def append(job: Job, asked: shapes.Append) -> shapes.Appended:
    """Adds messages, all or none."""
    options = dict(vars(asked))
    done = await job.conversation.append(*options.pop("messages"), key=job.key, **options)
    if done.tool_calls and any(message["role"] == "tool" for message in asked.messages):
        done = await _with_results(job.conversation, done)
    return _appended(done)


@_at("GET", "/messages")
async def list_messages(job: Job, asked: shapes.Range) -> shapes.Messages:
    """The messages between two versions, or the last few of them, oldest first."""
    found = await job.conversation.messages(last=asked.last, after=asked.after, before=asked.before)
    entries: list[shapes.Entry] = [
        {
            "id": message.id,
            "version": message.version,
            "at": message.at.isoformat(),
            "tokens": message.tokens,
            "metadata": message.metadata,
            "service": message.service,
            "actor_id": message.actor_id,
            "request_id": message.request_id,
        }
        for message in found
    ]
    return {"messages": [message.to_openai() for message in found], "entries": entries}


@_at("POST", "/assemble")
async def assemble(job: Job, asked: shapes.Assemble) -> shapes.Prompt:
    """A valid prompt within the budget."""
    if asked.reserve is not None and asked.reserve >= asked.budget:
        raise BudgetTooSmall(asked.budget, asked.reserve + 1)
    prompt = await job.conversation.assemble(
        budget=asked.budget if asked.reserve is None else Budget(asked.budget, asked.reserve),
        query=asked.query,
        system=asked.system,
        tools=asked.tools,
        documents=_documents(asked.documents),
        model=asked.model,
    )
    return {"messages": prompt.messages, "tokens": prompt.tokens, "snapshot": prompt.snapshot.to_dict()}


@_at("GET", "/state")
async def get_state(job: Job, _: shapes.Asked) -> shapes.State:
    """All fields of the shared state."""
    return {"state": await job.conversation.state()}


@_at("PUT", "/state")
async def set_state(job: Job, asked: shapes.SetState) -> shapes.Nothing:
    """Sets one field, and leaves the others."""
    await job.conversation.set_state(asked.name, asked.value, short_lived=asked.short_lived)
    return {}


@_at("GET", "/documents")
async def list_documents(job: Job, _: shapes.Asked) -> shapes.Documents:
    """The loaded documents, in order of id."""
    return {"documents": [shapes.Document(**asdict(one)) for one in await job.conversation.documents()]}


@_at("POST", "/documents")
async def add_documents(job: Job, asked: shapes.AddDocuments) -> shapes.Changed:
    """Loads documents for later prompts. Answers with the ids that are new or have changed."""
    return {"ids": await job.conversation.add_documents(*_documents(asked.documents))}


@_at("DELETE", "/documents")
async def remove_document(job: Job, asked: shapes.DocumentId) -> shapes.Changed:
    """Answers with the id if it was loaded."""
    return {"ids": await job.conversation.remove_documents(asked.id)}


@_at("POST", "/tool-results", takes_key=True)
async def add_tool_result(job: Job, asked: shapes.Result) -> shapes.Appended:
    """Records the result of a call."""
    return _appended(await job.conversation.add_tool_result(**_result(asked), key=job.key))


@_at("POST", "/tool-events", status=202, takes_key=True)
async def publish_tool_result(job: Job, asked: shapes.Result) -> shapes.Published:
    """Queues the result of a call, for a worker to record. Needs a store on Redis."""
    if job.queue is None:
        raise NotFound("This server has no queue, since its store is not on Redis. Record the result directly.")
    return {"id": await job.queue.publish(**_result(asked), key=job.key)}


@_at("GET", "/tool-calls")
async def list_tool_calls(job: Job, asked: shapes.Patience) -> shapes.Calls:
    """The newest turn's calls in order, once each has a result or the wait is over."""
    return {"tool_calls": list(map(_call, await job.conversation.wait_for_results(timeout=asked.wait)))}


@_at("GET", "/artifacts/{id}")
async def get_artifact(job: Job, asked: shapes.ReadArtifact) -> shapes.Artifact:
    """The original of a result, or what it has on a query."""
    if asked.query is None:
        found = await job.conversation.artifact(asked.id)
    else:
        found = await job.conversation.search_artifact(asked.id, asked.query, budget=asked.budget)
    if found is None:
        raise NotFound("The conversation has no such artifact.")
    return {"text": found} if isinstance(found, str) else {"content_base64": base64.b64encode(found).decode()}


@_at("POST", "/turn")
async def take_turn(job: Job, asked: shapes.TakeTurn) -> shapes.Turn:
    """Takes the turn. A request that carries the current one gets that."""
    turn = await job.conversation.take_turn(wait=asked.wait, take_over=asked.take_over)
    return {"turn": turn.id, "lease": turn.lease}


@_at("PUT", "/turn")
async def renew_turn(job: Job, _: shapes.Asked) -> shapes.Turn:
    """Extends the turn that the request carries."""
    turn = await job.conversation.renew_turn()
    return {"turn": turn.id, "lease": turn.lease}


@_at("DELETE", "/turn")
async def release_turn(job: Job, _: shapes.Asked) -> shapes.Nothing:
    """Ends the turn that the request carries, if that is still the current one."""
    await job.conversation.release_turn()
    return {}


def _documents(given: list[shapes.Document]) -> list[Document]:
    return [Document(**vars(one)) for one in given]


def _result(asked: shapes.Result) -> dict[str, Any]:
    arguments = dict(vars(asked))
    if (encoded := arguments.pop("result_base64")) is not None:
        if asked.result is not None:
            raise InvalidInput("Give result or result_base64, not both.")
        arguments["result"] = base64.b64decode(encoded)
    return arguments


async def _with_results(conversation: Conversation, done: Appended) -> Appended:
    """Only the results are read back, since the stored arguments may be redacted."""
    written = await conversation.messages(after=version_of(done.tool_calls[0].ref) - 1, before=done.version + 1)
    results = {call.ref: call.result for calls in pair_calls(written).values() for call in calls}
    return replace(done, tool_calls=[replace(call, result=results.get(call.ref)) for call in done.tool_calls])


def _appended(done: Appended) -> shapes.Appended:
    return {"version": done.version, "replayed": done.replayed, "tool_calls": list(map(_call, done.tool_calls))}


def _call(call: ToolCall) -> shapes.Call:
    return {
        "ref": call.ref,
        "id": call.id,
        "name": call.name,
        "arguments": None if call.arguments is None else as_text(call.arguments),
        "sequence": call.sequence,
        "status": (call.result.status if call.result else None) or "open",
        "artifact_id": call.result.artifact_id if call.result else None,
    }

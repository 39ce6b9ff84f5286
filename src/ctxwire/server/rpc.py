"""Serves the operations over gRPC. context.proto is compiled at start-up, so no generated code can fall behind it."""

import base64
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from importlib.util import find_spec
from typing import Any

import pydantic_core

from ctxwire.conversation.queue.result_queue import ResultQueue
from ctxwire.conversation.store import Store, current_conversation
from ctxwire.errors import InvalidConfig
from ctxwire.model.values import parse_json
from ctxwire.propagation.keyring import Keyring
from ctxwire.server.operations import LARGEST_REQUEST, OPERATIONS, Job, Operation

PROTO = "ctxwire/server/context.proto"
# The seconds that calls under way get to finish when the server stops, as long as a turn's usual lease.
_GRACE_SECONDS = 30


def load_protos() -> Any:
    """Returns the module that context.proto compiles to. Raises InvalidConfig if gRPC is not installed."""
    if not (find_spec("grpc") and find_spec("grpc_tools")):
        raise InvalidConfig(
            'Serving gRPC needs grpcio and grpcio-tools. In ctxwire\'s folder, run pip install ".[grpc]"'
        )
    import grpc

    return grpc.protos(PROTO)


@asynccontextmanager
async def serving(
    protos: Any, address: str, queue: ResultQueue | None, *, keyring: Keyring, store: Store, audience: str | None
) -> AsyncIterator[None]:
    """Serves gRPC on the address for as long as the block lasts. Raises InvalidConfig if it cannot listen there."""
    import grpc

    from ctxwire.integrations.grpc import AsyncServerInterceptor

    service = protos.DESCRIPTOR.services_by_name["Context"]
    handlers = {
        operation.name: _handler(operation, service.methods_by_name[operation.name], protos, queue)
        for operation in OPERATIONS
    }
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(service.full_name, handlers)],
        interceptors=[AsyncServerInterceptor(required=True, keyring=keyring, store=store, audience=audience)],
        options=[
            ("grpc.max_receive_message_length", LARGEST_REQUEST),
            # By default a second server would share the port in silence.
            ("grpc.so_reuseport", 0),
        ],
    )
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise InvalidConfig(f"gRPC cannot listen on {address}. Give a free host:port.") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(_GRACE_SECONDS)


def _handler(operation: Operation, method: Any, protos: Any, queue: ResultQueue | None) -> Any:
    import grpc

    request_class = getattr(protos, method.input_type.name)
    answer_class = getattr(protos, method.output_type.name)

    def start(given: Any, call: Any) -> Any:
        key = dict(call.invocation_metadata()).get("idempotency-key")
        job = Job(current_conversation(), key, queue)
        if operation.streams == "requests":
            return operation.run(job, (operation.parse(_from_proto(each)) async for each in given))
        return operation.run(job, operation.parse(_from_proto(given)))

    async def answer_once(given: Any, call: Any) -> Any:
        return answer_class(**_to_proto(await start(given, call), method.output_type))

    async def answer_often(given: Any, call: Any) -> AsyncIterator[Any]:
        async with aclosing(start(given, call)) as answers:
            async for answer in answers:
                yield answer_class(**_to_proto(answer, method.output_type))

    make, handle = {
        None: (grpc.unary_unary_rpc_method_handler, answer_once),
        "requests": (grpc.stream_unary_rpc_method_handler, answer_once),
        "answers": (grpc.unary_stream_rpc_method_handler, answer_often),
    }[operation.streams]
    return make(handle, request_class.FromString, answer_class.SerializeToString)


def http_name(field: Any) -> str:
    """Returns a proto field's name in the HTTP API, where JSON needs no wrapping and bytes are base64."""
    name: str = field.name
    return name.removesuffix("_json").replace("_bytes", "_base64")


def _from_proto(message: Any) -> dict[str, Any]:
    """Returns a request as the JSON that it would be over HTTP."""
    given = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            given[http_name(field)] = [_value_from_proto(field, item) for item in value]
        elif not field.has_presence or message.HasField(field.name):
            given[http_name(field)] = _value_from_proto(field, value)
    return given


def _value_from_proto(field: Any, value: Any) -> Any:
    if field.name.endswith("_json"):
        return parse_json(field.name, value)
    if field.message_type:
        return _from_proto(value)
    if field.type == field.TYPE_BYTES:
        return base64.b64encode(value).decode()
    return value


def _to_proto(answer: Any, descriptor: Any) -> dict[str, Any]:
    """Returns an answer as the keyword arguments for its proto message."""
    values = dict(answer)
    arguments = {}
    for field in descriptor.fields:
        value = values.get(http_name(field))
        if value is None:
            continue
        if field.is_repeated:
            arguments[field.name] = [_value_to_proto(field, item) for item in value]
        else:
            arguments[field.name] = _value_to_proto(field, value)
    return arguments


def _value_to_proto(field: Any, value: Any) -> Any:
    if field.name.endswith("_json"):
        return pydantic_core.to_json(value).decode()
    if field.message_type:
        return _to_proto(value, field.message_type)
    if field.type == field.TYPE_BYTES:
        return base64.b64decode(value)
    return value

"""The operations over gRPC. context.proto is compiled at start-up, so no generated code can fall behind it."""

import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import Any

import pydantic_core

from ctxwire.conversation.queue.result_queue import ResultQueue
from ctxwire.conversation.store import current_conversation
from ctxwire.errors import InvalidConfig
from ctxwire.model.values import parse_json
from ctxwire.server.operations import LARGEST_REQUEST, OPERATIONS, Job, Operation

PROTO = "ctxwire/server/context.proto"
_GRACE = 30


def load_protos() -> Any:
    if not (find_spec("grpc") and find_spec("grpc_tools")):
        raise InvalidConfig("Serving gRPC needs grpcio and grpcio-tools. Install ctxwire[grpc].")
    import grpc

    return grpc.protos(PROTO)


@asynccontextmanager
async def serving(protos: Any, address: str, queue: ResultQueue | None, **guard: Any) -> AsyncIterator[None]:
    import grpc

    from ctxwire.integrations.grpc import AsyncServerInterceptor

    service = protos.DESCRIPTOR.services_by_name["Context"]

    def handler(operation: Operation) -> Any:
        method = service.methods_by_name[operation.name]
        takes, gives = (getattr(protos, shape.name) for shape in (method.input_type, method.output_type))

        async def handle(request: Any, call: Any) -> Any:
            job = Job(current_conversation(), dict(call.invocation_metadata()).get("idempotency-key"), queue)
            answer = await operation.run(job, operation.parse(_from_proto(request)))
            return gives(**_to_proto(answer, method.output_type))

        return grpc.unary_unary_rpc_method_handler(handle, takes.FromString, gives.SerializeToString)

    server = grpc.aio.server(
        handlers=[
            grpc.method_handlers_generic_handler(service.full_name, {one.name: handler(one) for one in OPERATIONS})
        ],
        interceptors=[AsyncServerInterceptor(required=True, **guard)],
        # By default a second server would share the port in silence.
        options=[("grpc.max_receive_message_length", LARGEST_REQUEST), ("grpc.so_reuseport", 0)],
    )
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise InvalidConfig(f"gRPC cannot listen on {address}. Give a free host:port.") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(_GRACE)


def http_name(field: Any) -> str:
    name: str = field.name
    return name.removesuffix("_json").replace("_bytes", "_base64")


def _from_proto(message: Any) -> dict[str, Any]:
    def convert(field: Any, value: Any) -> Any:
        if not field.name.endswith("_json"):
            is_bytes = isinstance(value, bytes)
            return _from_proto(value) if field.message_type else base64.b64encode(value).decode() if is_bytes else value
        return parse_json(field.name, value)

    given = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            given[http_name(field)] = [convert(field, one) for one in value]
        elif not field.has_presence or message.HasField(field.name):
            given[http_name(field)] = convert(field, value)
    return given


def _to_proto(answer: Any, shape: Any) -> dict[str, Any]:
    def convert(field: Any, value: Any) -> Any:
        if field.name.endswith("_json"):
            return pydantic_core.to_json(value).decode()
        if field.message_type:
            return _to_proto(value, field.message_type)
        return base64.b64decode(value) if field.type == field.TYPE_BYTES else value

    values = dict(answer)
    return {
        field.name: [convert(field, one) for one in value] if field.is_repeated else convert(field, value)
        for field in shape.fields
        if (value := values.get(http_name(field))) is not None
    }

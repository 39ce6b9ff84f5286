"""Makes the OpenAPI document from the operations."""

from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from ctxwire.propagation.token import SIGNATURE_HEADER, TOKEN_HEADER, TURN_HEADER
from ctxwire.server.operations import OPERATIONS, Operation
from ctxwire.server.shapes import Problem

Schema = dict[str, Any]

_FAULTS = {
    400: "The request has the wrong form.",
    401: "The context token is missing or not valid.",
    404: "There is no such conversation, call or artifact.",
    409: "The conversation is busy or at another version, or the turn is lost.",
    410: "The store has lost a part of the conversation.",
    413: "The input is past a limit.",
    422: "The key was used for other content, or the budget is too small.",
    423: "The conversation is closed.",
    429: "The queue is full.",
    503: "The store is down.",
}
_TURN_SCHEMA = {"type": "string", "pattern": "^[0-9a-f]{32}$"}
_KEY_SCHEMA = {"type": "string", "minLength": 1, "maxLength": 256}


def document() -> Schema:
    """Returns what the server shows at /openapi.json."""
    references, definitions = _schemas()
    paths: dict[str, Schema] = {}
    for operation in OPERATIONS:
        by_method = paths.setdefault(operation.path, {})
        by_method[operation.method.lower()] = _describe_operation(operation, references)

    security_schemes = {
        "token": {"type": "apiKey", "in": "header", "name": TOKEN_HEADER},
        "signature": {"type": "apiKey", "in": "header", "name": SIGNATURE_HEADER},
    }
    problem = {"application/problem+json": {"schema": references[Problem]}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "ctxwire context server", "version": version("ctxwire")},
        "security": [{name: [] for name in security_schemes}],
        "paths": paths,
        "components": {
            "schemas": definitions,
            "responses": {str(status): {"description": text, "content": problem} for status, text in _FAULTS.items()},
            "securitySchemes": security_schemes,
        },
    }


def _schemas() -> tuple[dict[type, Schema], Schema]:
    """Returns a reference for each shape, and the definitions that those point to."""
    shapes: list[type] = [Problem]
    for operation in OPERATIONS:
        shapes += [operation.takes, operation.gives]
    references, shared = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in dict.fromkeys(shapes)],
        ref_template="#/components/schemas/{model}",
    )
    return {shape: references[shape, "validation"] for shape in shapes}, shared["$defs"]


def _describe_operation(operation: Operation, references: dict[type, Schema]) -> Schema:
    request_schema = operation.takes.model_json_schema()
    parameters = [{"name": TURN_HEADER, "in": "header", "schema": _TURN_SCHEMA}]
    if operation.takes_key:
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": _KEY_SCHEMA})
    if not operation.has_body:
        parameters += _url_parameters(operation, request_schema)

    given = _content(references[operation.gives], "text/event-stream" if operation.streams == "answers" else None)
    responses: Schema = {str(operation.status): {"description": "Done.", "content": given}}
    for status in _FAULTS:
        responses[str(status)] = {"$ref": f"#/components/responses/{status}"}

    described: Schema = {
        "operationId": operation.name,
        "summary": operation.run.__doc__,
        "parameters": parameters,
        "responses": responses,
    }
    if operation.has_body:
        has_required_fields = "required" in request_schema
        taken = _content(references[operation.takes], "application/jsonl" if operation.streams == "requests" else None)
        described["requestBody"] = {"required": has_required_fields, "content": taken}
    return described


def _content(schema: Schema, stream_type: str | None) -> Schema:
    """OpenAPI 3.1 cannot describe the items of a stream, so their schema is in an extension."""
    if stream_type:
        return {stream_type: {"schema": {"type": "string"}, "x-itemSchema": schema}}
    return {"application/json": {"schema": schema}}


def _url_parameters(operation: Operation, request_schema: Schema) -> list[Schema]:
    return [
        {
            "name": name,
            "in": "path" if "{" + name + "}" in operation.path else "query",
            "required": name in request_schema.get("required", ()),
            # An optional field is "any of its type and null", but a URL has no null.
            "schema": schema["anyOf"][0] if "anyOf" in schema else schema,
        }
        for name, schema in request_schema["properties"].items()
    ]

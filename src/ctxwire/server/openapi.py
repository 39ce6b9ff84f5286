"""The OpenAPI document, made from the operations."""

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
_TURN = {"type": "string", "pattern": "^[0-9a-f]{32}$"}
_KEY = {"type": "string", "minLength": 1, "maxLength": 256}


def document() -> Schema:
    shapes = dict.fromkeys([Problem, *(shape for one in OPERATIONS for shape in (one.takes, one.gives))])
    references, found = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in shapes], ref_template="#/components/schemas/{model}"
    )
    schemas = {shape: reference for (shape, _), reference in references.items()}
    paths: dict[str, Schema] = {}
    for operation in OPERATIONS:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(operation, schemas)
    headers = {"token": TOKEN_HEADER, "signature": SIGNATURE_HEADER}
    problem = {"application/problem+json": {"schema": schemas[Problem]}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "ctxwire context server", "version": version("ctxwire")},
        "security": [{name: [] for name in headers}],
        "paths": paths,
        "components": {
            "schemas": found["$defs"],
            "responses": {str(status): {"description": text, "content": problem} for status, text in _FAULTS.items()},
            "securitySchemes": {key: {"type": "apiKey", "in": "header", "name": name} for key, name in headers.items()},
        },
    }


def _describe(operation: Operation, schemas: dict[Any, Schema]) -> Schema:
    def as_json(shape: type) -> Schema:
        return {"content": {"application/json": {"schema": schemas[shape]}}}

    takes = operation.takes.model_json_schema()
    parameters = [{"name": TURN_HEADER, "in": "header", "schema": _TURN}]
    parameters += [{"name": "Idempotency-Key", "in": "header", "schema": _KEY}] * operation.takes_key
    described = {
        "operationId": operation.name,
        "summary": operation.run.__doc__,
        "parameters": parameters if operation.has_body else [*parameters, *_in_url(operation, takes)],
        "responses": {
            str(operation.status): {"description": "Done.", **as_json(operation.gives)},
            **{str(status): {"$ref": f"#/components/responses/{status}"} for status in _FAULTS},
        },
    }
    body = {"requestBody": {"required": "required" in takes, **as_json(operation.takes)}}
    return described | (body if operation.has_body else {})


def _in_url(operation: Operation, takes: Schema) -> list[Schema]:
    return [
        {
            "name": name,
            "in": "path" if f"{{{name}}}" in operation.path else "query",
            "required": name in takes.get("required", ()),
            # A URL has no null.
            "schema": schema.get("anyOf", [schema])[0],
        }
        for name, schema in takes["properties"].items()
    ]

"""Describes all that users rely on, one fact a line. To accept a change:

.venv/bin/python -m tests.released.api > tests/released/api.txt
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import textwrap
from importlib.resources import files
from typing import get_args

import typer.main

import ctxwire
import ctxwire.integrations
import ctxwire.telemetry.metrics
from ctxwire import CtxwireError, Keyring, cli
from ctxwire.asgi.problems import problem_of
from ctxwire.proxy.app import Gateway
from ctxwire.proxy.config import Config, Section
from ctxwire.proxy.config_file import load_config
from ctxwire.server import openapi
from ctxwire.telemetry import instruments
from ctxwire.testing import temporary_store

# Users get these from ctxwire, so their constructors are private.
RETURNED = {
    "Appended", "Compressed", "ContextToken", "Conversation", "DeadLetter", "Decision", "Header", "Listing", "Message",
    "Overview", "Passage", "Past", "Prompt", "Reply", "SimilarQuestion", "Snapshot", "Store", "Summary", "ToolCall",
    "ToolResult",
}  # fmt: skip
SPECIAL_METHODS = {"__aenter__", "__call__", "__enter__", "__getitem__", "__iter__", "__len__"}
# The errors of other modules never reach a caller.
ANSWERING = ("ctxwire.errors", "ctxwire.asgi", "ctxwire.conversation", "ctxwire.proxy", "ctxwire.server")
REQUIRED = inspect.Parameter.empty


def describe():
    sections = {
        "Python": python(),
        "Commands": commands(),
        "Gateway config": config_keys(Config),
        "Gateway routes": gateway_routes(),
        "Context server over HTTP": server_routes(),
        "Context server over gRPC": proto(),
        "Problem types": sorted(set(problem_types())),
        "Metrics": metrics(),
    }
    return "\n".join(f"# {title}\n" + "".join(f"{line}\n" for line in lines) for title, lines in sections.items())


def exported():
    """Each public object, by its full name."""
    adapters = pkgutil.iter_modules(ctxwire.integrations.__path__, "ctxwire.integrations.")
    names = ["ctxwire", "ctxwire.testing", *sorted(adapter.name for adapter in adapters)]
    modules = map(importlib.import_module, names)
    return {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in sorted(module.__all__)}


def members_of(cls):
    """Without what it inherits from other packages, which changes with their versions."""
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        found |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    if constructor_of(cls) and not dataclasses.is_dataclass(cls):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls.__init__)))):
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    found[name] = None
    return {name: found[name] for name in sorted(found) if not name.startswith("_") or name in SPECIAL_METHODS}


def constructor_of(cls):
    is_own = inspect.isfunction(cls.__init__) and is_ours(cls.__init__)
    return cls.__init__ if is_own else None


def is_ours(thing):
    return thing.__module__.partition(".")[0] == "ctxwire"


def python():
    for path, thing in exported().items():
        name = path.removeprefix("ctxwire.")
        if inspect.isclass(thing):
            yield from of_class(name, thing)
        else:
            yield of_function(name, thing) if inspect.isfunction(thing) else name


def of_class(name, cls):
    bases = [base.__name__ for base in cls.__bases__ if base is not object and not base.__name__.startswith("_")]
    yield f"class {name}" + (f": {', '.join(bases)}" if bases else "")
    if constructor_of(cls) and cls.__name__ not in RETURNED:
        yield "    " + of_function(cls.__name__, cls.__init__, owner=cls)
    for member, value in members_of(cls).items():
        if inspect.isfunction(function := getattr(value, "__func__", value)):
            yield "    " + of_function(f"{cls.__name__ * isinstance(value, classmethod)}.{member}", function, owner=cls)
        else:
            yield f"    .{member}" + (f" = {value}" if issubclass(cls, CtxwireError) and value else "")


def of_function(name, function, owner=None):
    """With no annotations, which each Python prints in its own way."""
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) and function is owner.__init__ else ()
    made = {field.name: field.default_factory() for field in fields if callable(field.default_factory)}
    parameters = [
        one.replace(annotation=REQUIRED, default=made.get(one.name, one.default))
        for one in list(inspect.signature(function).parameters.values())[bool(owner) :]
    ]
    return f"{'await ' * inspect.iscoroutinefunction(function)}{name}{inspect.Signature(parameters)}"


def commands():
    root = typer.main.get_command(cli.app)
    for name, command in [("", root), *sorted(root.commands.items())]:
        yield f"ctxwire {name}".rstrip()
        for one in command.params:
            spelled = " ".join([*one.opts, *one.secondary_opts])
            default = one.default.value if isinstance(one.default, enum.Enum) else one.default
            notes = [
                "required" * one.required,
                f"${one.envvar}" if one.envvar else "",
                # Each typer has its own stand-in for no default.
                f"default {default!r}" if type(default) in (str, int, float) else "",
            ]
            yield "    " + ", ".join(filter(None, [spelled if spelled[0] == "-" else spelled.upper(), *notes]))


def config_keys(section, prefix=""):
    for name, field in section.model_fields.items():
        inner = [one for one in (field.annotation, *get_args(field.annotation)) if one in Section.__subclasses__()]
        if inner:
            yield from config_keys(inner[0], f"{prefix}{name}.")
        elif field.is_required():
            yield f"{prefix}{name}, required"
        else:
            yield prefix + name + ("" if field.default is None else f" = {field.default!r}")


def gateway_routes():
    config = load_config({"model": {"base_url": "http://127.0.0.1/v1", "context_window": 8192}})
    gateway = Gateway(config, temporary_store(), lambda _: None, Keyring({"k": "s" * 32}))
    return sorted("/" + "/".join(segments) for segments in gateway._routes._exact)


def server_routes():
    document = openapi.document()
    server = ctxwire.create_context_server(temporary_store(), keyring=Keyring({"k": "s" * 32}))
    yield from sorted(f"GET {route.path}" for route in server.app.app.routes if route.path not in document["paths"])

    def shape_in(described):
        return described["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            takes = [one["name"] + "?" * (not one.get("required")) for one in operation["parameters"]]
            takes += [shape_in(operation["requestBody"])] if "requestBody" in operation else []
            status, answer = min(operation["responses"].items())
            yield f"{method.upper()} {path} ({', '.join(takes)}) -> {status} {shape_in(answer)}"
    for name, schema in sorted(document["components"]["schemas"].items()):
        fields = [field + "?" * (field not in schema.get("required", ())) for field in schema["properties"]]
        yield f"{name} {{{', '.join(fields)}}}"


def proto():
    text = re.sub(r"//.*", "", (files("ctxwire.server") / "context.proto").read_text("utf-8"))
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def problem_types(parent=CtxwireError):
    """Over HTTP and gRPC an error is known by its class's name, also if that is private."""
    for error in sorted(parent.__subclasses__(), key=lambda error: error.__name__):
        if error.__module__.startswith(ANSWERING):
            # With no 5xx status, which would be logged.
            sample = error.__new__(error, "")
            vars(sample).update(status=400, budget=0, needed=0)
            yield f"{error.status} {problem_of(sample)['type']}"
            yield from problem_types(error)


def metrics():
    declared = [one for one in vars(ctxwire.telemetry.metrics).values() if isinstance(one, instruments.Instrument)]
    for one in sorted(declared, key=lambda one: one.name):
        labels = [
            name if isinstance(values, instruments.Names) else f"{name}={'|'.join(values)}"
            for name, values in one.labels.items()
        ]
        yield ", ".join([f"{one.name}: {type(one).__name__.lower()} in {one.unit}", *labels])


if __name__ == "__main__":
    print(describe(), end="")

"""Reads the gateway's config, and says which key is wrong and what it should be."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ctxwire.errors import InvalidConfig
from ctxwire.proxy.config import Config, Section


def load_config(source: str | os.PathLike[str] | Mapping[str, Any]) -> Config:
    if isinstance(source, Mapping):
        return _validate(_resolve(source, "", Path()))
    with naming(str(source)):
        return _validate(_resolve(_parse(Path(source)), "", Path(source).parent))


@contextmanager
def naming(where: str) -> Iterator[None]:
    try:
        yield
    except InvalidConfig as error:
        raise InvalidConfig(f"{where}: {error}") from None


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_read(path))
    except tomllib.TOMLDecodeError as error:
        raise InvalidConfig(f"It is not valid TOML. {error}.") from None


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidConfig(f"It cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidConfig("It is not UTF-8. Save it as UTF-8.") from None


def _resolve(value: Any, where: str, folder: Path) -> Any:
    """Replaces each `key_env` and `key_file` with a `key` that has the variable's or the file's text."""
    if isinstance(value, list):
        return [_resolve(item, f"{where}[{index}]", folder) for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    table = {}
    for name, part in value.items():
        key, _, source = name.rpartition("_")
        place = f"{where}.{name}".lstrip(".")
        if not key or source not in ("env", "file"):
            table[name] = _resolve(part, place, folder)
        elif key in value or key in table:
            raise InvalidConfig(f"{place} cannot stand beside another {key}. Keep one of them.")
        elif not isinstance(part, str):
            raise InvalidConfig(f"{place} must be a name in quotes.")
        elif source == "file":
            with naming(place):
                table[key] = _read(folder / part).strip()
        elif text := os.environ.get(part, "").strip():
            table[key] = text
        else:
            # What does not look like a variable's name may be the secret itself.
            variable = part if part.isidentifier() and part.isupper() else "that it names"
            raise InvalidConfig(f"{place}: the environment variable {variable} is not set.")
    return table


def _validate(table: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        # An unknown key first: if it is misspelt, that is also why another is missing.
        raise InvalidConfig(_explain(min(error.errors(), key=lambda one: one["type"] != "extra_forbidden"))) from None


def _explain(fault: ErrorDetails) -> str:
    """Never quotes a value, which may be a secret."""
    section: type[Section] | None = Config
    place, form = "", None
    for step in fault["loc"]:
        if section is None:
            break
        if isinstance(step, int):
            place += f"[{step}]"
            continue
        if (field := section.model_fields.get(step)) is None:
            return f"{f'{place}.{step}'.lstrip('.')} is not a setting. {_advice(step, section)}"
        place, form = f"{place}.{step}".lstrip("."), field.description
        kinds = (field.annotation, *get_args(field.annotation))
        section = next((kind for kind in kinds if kind in Section.__subclasses__()), None)
    return f"{place}{' is missing. It' if fault['type'] == 'missing' else ''} must be {form}."


def _advice(name: str, section: type[Section]) -> str:
    if name in Config.model_fields:
        return "It belongs at the top of the file, above the first [heading]."
    if close := get_close_matches(name, section.model_fields, 1):
        return f"Did you mean {close[0]}?"
    return f"These are: {', '.join(section.model_fields)}."

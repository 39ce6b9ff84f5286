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
    """Reads a TOML file, or its content as a dict. Raises InvalidConfig for the first fault."""
    if isinstance(source, Mapping):
        return _validate(_resolve(source, "", Path()))
    path = Path(source)
    with errors_at(str(source)):
        return _validate(_resolve(_parse(path), "", path.parent))


@contextmanager
def errors_at(where: str) -> Iterator[None]:
    """Puts `where`, a file or a setting, before the message of an InvalidConfig that the block raises."""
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
        place = _dotted(where, name)
        if not key or source not in ("env", "file"):
            table[name] = _resolve(part, place, folder)
        elif key in value or key in table:
            raise InvalidConfig(f"{place} cannot stand beside another {key}. Keep one of them.")
        elif not isinstance(part, str):
            raise InvalidConfig(f"{place} must be a name in quotes.")
        else:
            with errors_at(place):
                table[key] = _read(folder / part).strip() if source == "file" else _read_variable(part)
    return table


def _read_variable(name: str) -> str:
    text = os.environ.get(name, "").strip()
    if not text:
        # What does not look like a variable's name may be the secret itself.
        shown = name if name.isidentifier() and name.isupper() else "that it names"
        raise InvalidConfig(f"the environment variable {shown} is not set.")
    return text


def _validate(table: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        faults = error.errors()
        # An unknown key comes first: if it is misspelt, that is also why another is missing.
        unknown_keys = [fault for fault in faults if fault["type"] == "extra_forbidden"]
        raise InvalidConfig(_explain((unknown_keys or faults)[0])) from None


def _explain(fault: ErrorDetails) -> str:
    """Says which setting is wrong and what it should be. It never quotes a value, which may be a secret."""
    section: type[Section] | None = Config
    place = ""
    form = None
    for step in fault["loc"]:
        if section is None:
            # The further steps lead into one setting's value.
            break
        if isinstance(step, int):
            place += f"[{step}]"
            continue
        place = _dotted(place, step)
        field = section.model_fields.get(step)
        if field is None:
            return f"{place} is not a setting. {_advice(step, section)}"
        form = field.description
        section = _section_in(field.annotation)
    if fault["type"] == "missing":
        return f"{place} is missing. It must be {form}."
    return f"{place} must be {form}."


def _section_in(annotation: Any) -> type[Section] | None:
    """Returns the section that a field holds: alone, in a list, or as an option."""
    candidates = (annotation, *get_args(annotation))
    for section in Section.__subclasses__():
        if section in candidates:
            return section
    return None


def _advice(unknown_name: str, section: type[Section]) -> str:
    if unknown_name in Config.model_fields:
        return "It belongs at the top of the file, above the first [heading]."
    similar = get_close_matches(unknown_name, section.model_fields, n=1)
    if similar:
        return f"Did you mean {similar[0]}?"
    return f"These are: {', '.join(section.model_fields)}."


def _dotted(table: str, name: str) -> str:
    return f"{table}.{name}" if table else name

"""The templates, which escape all that they are given."""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from ctxwire.conversation.prompts.reports import tally
from ctxwire.inspector import charts, excerpts, long_texts, tool_names
from ctxwire.inspector.prompt_forms import FORMAT_NAMES
from ctxwire.inspector.safe_text import one_line, visible
from ctxwire.model.identity import Address

# The parts of an Address, as a page's query names them.
ADDRESS_PARAMETERS = ("tenant", "user", "app", "scenario", "id")


def _parameters_of(address: Address | None) -> dict[str, object]:
    return dict(zip(ADDRESS_PARAMETERS, address or (), strict=False))


def link(path: str, address: Address | None = None, **parameters: object) -> str:
    named = _parameters_of(address) | parameters
    query = urlencode({name: value for name, value in named.items() if value not in (None, "")}, doseq=True)
    return f"{path}?{query}" if query else path


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _when(at: datetime, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return at.strftime(form)


def _as_text(value: object) -> object:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ctxwire.inspector"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "n": "{:,}".format,
    "counted": _counted,
    "when": _when,
    "one_line": one_line,
    "json": partial(json.dumps, indent=2, ensure_ascii=False),
}
_TEMPLATES.globals |= {
    "link": link,
    "parameters_of": _parameters_of,
    "excerpts": excerpts,
    "format_names": FORMAT_NAMES,
    "entries_searched_for_call": tool_names.ENTRIES_SEARCHED,
    "longest_text": long_texts.PART_CHARACTERS,
    "charts": charts,
    "tally": tally,
}


def render(
    template: str, values: Mapping[str, object], status: int = 200, headers: Mapping[str, str] | None = None
) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status, headers)

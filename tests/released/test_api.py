import inspect
import re
from pathlib import Path

from tests.released import api


def test_the_public_api_is_the_pinned_one():
    """A new line is a promise for good, and a lost one breaks users. api.py says how to accept a change."""
    assert api.describe().splitlines() == Path(__file__).with_name("api.txt").read_text("utf-8").splitlines()


def test_every_class_that_the_public_api_returns_or_holds_can_be_imported():
    public = api.exported().values()
    classes = list(filter(inspect.isclass, public))
    members = [getattr(cls, name, None) for cls in classes for name in api.members_of(cls)]
    functions = filter(inspect.isroutine, [getattr(one, "fget", one) for one in [*public, *members]])
    given = [inspect.get_annotations(function).get("return") for function in functions]
    given += [kind for cls in classes for name, kind in inspect.get_annotations(cls).items() if name[0] != "_"]
    named = set(re.findall(r"\bctxwire[\w.]+", repr(given)))
    assert "ctxwire.conversation.messages.reply.Reply" in named
    assert named - {f"{cls.__module__}.{cls.__name__}" for cls in classes} == set()

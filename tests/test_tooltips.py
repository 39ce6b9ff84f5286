import ast
import inspect
import re
import textwrap

from tests.test_public_api import exported, public_methods

# No test can parse English, but a fragment tends to begin with one of these.
FRAGMENT = re.compile(r"(Of|Such as|Whether|Like|Without|Made by|In seconds)\b")


def written_docstring(thing):
    """Returns the docstring in the source, and not one that is inherited, or that a dataclass has made up."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(thing))).body
    return ast.get_docstring(definition) or ""


def is_whole_sentences(docstring):
    summary = docstring.partition("\n\n")[0]
    return bool(re.fullmatch(r"[A-Z`].*\S \S.*\.[\"`)]?", summary, re.S)) and not FRAGMENT.match(summary)


def test_every_public_class_function_and_method_has_a_docstring_of_whole_sentences():
    public = {}
    for name, thing in exported().items():
        if inspect.isfunction(thing):
            public[name] = thing
        elif inspect.isclass(thing):
            public[name] = thing
            public |= {f"{name}.{method}": function for method, function in public_methods(thing).items()}
    assert [name for name, thing in public.items() if not is_whole_sentences(written_docstring(thing))] == []

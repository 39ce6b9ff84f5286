import json

from hypothesis import given
from hypothesis import strategies as st

from ctxwire.inspector.long_texts import PART_CHARACTERS, indented, part_of
from ctxwire.inspector.text_changes import align

lines = st.lists(st.sampled_from("abcd"), max_size=12)


@given(lines, lines)
def test_an_alignment_accounts_for_every_line_of_both_sides(before, after):
    steps = list(align(before, after))
    assert [line for kind, line in steps if kind != "added"] == before
    assert [line for kind, line in steps if kind != "removed"] == after


def test_an_alignment_keeps_what_stands_around_a_change():
    kinds = [kind for kind, _ in align(list("abcd"), list("axcyd"))]
    assert kinds == ["same", "removed", "added", "same", "added", "same"]


def test_indenting_changes_only_white_space():
    words = json.dumps('a, "b": {[' * 20)
    text = f'{{"n":1.10,"n":1e400, "words" : {words},"none":[]}}'
    assert indented(text) == f'{{\n  "n": 1.10,\n  "n": 1e400,\n  "words": {words},\n  "none": []\n}}'
    assert indented(text[:-1]) == text[:-1]


def test_the_parts_add_up_to_the_text_and_cut_no_match():
    text = "x" * (PART_CHARACTERS - 3) + "needle" + "y" * (PART_CHARACTERS + 5)
    parts = [part_of(text, number, "NEEDLE", may_indent=True).text for number in (1, 2, 3)]
    assert "".join(parts) == text
    assert parts[0].endswith("needle")


def test_a_search_that_spans_json_punctuation_is_found_as_stored():
    part = part_of(json.dumps(list(range(100))), None, "41, 42", may_indent=True)
    assert (part.matches, part.is_indented) == (1, False)

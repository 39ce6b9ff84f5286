import base64
import random

from hypothesis import given
from hypothesis import strategies as st

from ctxwire.counting import TokenCounter


@given(st.text() | st.sampled_from(["<|endoftext|>", " \n\n  x", "don't STOP'S 12345"]))
def test_counts_agree_with_tiktoken(o200k, text):
    assert TokenCounter().text(text) == TokenCounter(encoding=o200k).text(text) == len(o200k.encode_ordinary(text))


def test_the_model_chooses_the_vocabulary():
    gpt_4, gpt_4o, unknown = (TokenCounter(model).text("今天天气怎么样？") for model in ("gpt-4", "gpt-4o", "mine"))
    assert gpt_4 > gpt_4o == unknown


def test_a_million_spaces_do_not_crash_tiktoken(o200k):
    assert TokenCounter(encoding=o200k).text(" " * 10**6 + "x") >= TokenCounter().text(" " * 10**6 + "x")


def test_an_image_costs_its_tiles_and_not_its_bytes():
    def cost(**image):
        part = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10**5, **image}}
        return TokenCounter().message({"role": "user", "content": [part]})

    assert (cost(detail="low"), cost()) == (4 + 85, 4 + 1445)


def test_audio_and_files_are_not_counted_as_text():
    data = base64.b64encode(random.Random(0).randbytes(300_000)).decode()
    parts = [{"type": "input_audio", "input_audio": {"data": data}}, {"type": "file", "file": {"file_data": data}}]
    assert [TokenCounter().message({"role": "user", "content": [part]}) // 1000 for part in parts] == [4, 25]

import sys

import pytest

from ctxwire import InvalidConfig
from ctxwire.conversation.shrink.vectors import compare
from ctxwire.integrations.fastembed import FastEmbedder
from ctxwire.testing import temporary_store
from tests.support.chat import alice, answered, complaints, results_in, user
from tests.support.models import small_embedder


@pytest.fixture(scope="module")
def embedder():
    return small_embedder()


async def test_it_finds_a_record_by_its_meaning(embedder):
    tickets = [{"id": f"T{n}", "text": text} for n, text in enumerate(complaints())]

    async def shown(**options):
        async with temporary_store(model_timeout=60, **options) as store:
            await alice(store).append(user("Who wrote about a dog?"))
            await answered(alice(store), tickets)
            return results_in(await alice(store).assemble(budget=300))[0]

    assert "puppy" not in await shown()
    assert "puppy" in await shown(embedder=embedder)


async def test_rewordings_are_the_same_and_other_numbers_are_not(embedder):
    passages = ["The parcel came 2 days late.", "Refund my card.", "The parcel arrived 2 days late."]
    passages.append("The parcel came 3 days late.")
    _, same_as = compare(passages, await embedder.embed(["delay", *passages]))
    assert same_as == (0, 1, 0, 3)


def test_an_unknown_model_and_a_missing_extra_are_named(embedder, monkeypatch):
    with pytest.raises(InvalidConfig, match="cannot load nonesuch"):
        FastEmbedder("nonesuch")
    monkeypatch.setitem(sys.modules, "fastembed", None)
    with pytest.raises(InvalidConfig, match=r'pip install "\.\[embeddings\]"$'):
        FastEmbedder()

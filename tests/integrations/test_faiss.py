import asyncio
import sys
import zlib

import pytest

from ctxwire import InvalidConfig, InvalidInput, Redactor, Store
from ctxwire.conversation.search import corpus
from ctxwire.integrations.faiss import QuestionSearch
from ctxwire.testing import temporary_store
from tests.support.archives import count_rows, stalled
from tests.support.chat import alice, assistant, calling, complaints, result, user
from tests.support.models import small_embedder


class Words:
    """A model that counts words. Another salt is another model, of the same size."""

    def __init__(self, salt="", noise=0.0):
        self.salt, self.noise, self.seen = salt, noise, []

    async def embed(self, texts):
        self.seen += texts
        places = [[zlib.crc32((self.salt + word).encode()) % 251 for word in text.split()] for text in texts]
        return [[found.count(place) + self.noise for place in range(251)] for found in places]


@pytest.fixture(params=["sqlite", "redis+postgres"])
def urls(request):
    url, *archive = (request.getfixturevalue(f"{name}_url") for name in request.param.split("+"))
    return {"url": url, "archive": archive[0] if archive else None}


@pytest.fixture
def rows(urls):
    return lambda: count_rows(urls["archive"] or urls["url"])


@pytest.fixture
def search(store):
    return QuestionSearch(store, Words())


async def ask(conversation, question, answer):
    await conversation.append(user(question), assistant(answer))


async def answers(search, query, **options):
    owner = {} if "scope" in options else {"user_id": "alice"}
    return [found.answer for found in await search.similar(query, **owner | options)]


async def test_it_stays_with_the_user_unless_the_tenant_is_asked_for(store, search):
    await ask(alice(store, app_id="shop"), "my parcel is late", "Friday")
    await ask(alice(store, "c2"), "reset my password", "Use the link")
    await ask(store.conversation("c1", user_id="bob'%"), "late parcel", "Monday")
    await ask(alice(store, tenant_id="acme"), "late parcel", "Sunday")

    [found] = await search.similar("late parcel", user_id="alice", min_score=0.5)
    assert (found.question, found.answer, found.version) == ("my parcel is late", "Friday", 1)
    assert (found.conversation_id, found.user_id, found.app_id) == ("c1", "alice", "shop")
    assert found.score == pytest.approx(0.5**0.5)
    assert await answers(search, "late parcel", scope="tenant") == ["Monday", "Friday", "Use the link"]
    assert await answers(search, "late parcel") == ["Friday", "Use the link"]
    assert await answers(search, "late parcel", tenant_id="acme") == ["Sunday"]


async def test_the_answer_is_the_last_finished_one_of_its_turn(conversation, search):
    steps = [calling("c"), result("c", "found")] * 6
    await conversation.append(user("parcel one two"), assistant("Let me look"), *steps, assistant("In Oslo"))
    await conversation.append(*[user("parcel")] * 5, calling("c"), user(" "), assistant("Yes?"), user("parcel"))
    await conversation.append(assistant("It is in"), metadata={"incomplete": True})
    assert await answers(search, "parcel", limit=1) == ["In Oslo"]
    await conversation.append(assistant("It is in Bergen"))
    assert await answers(search, "parcel") == ["It is in Bergen", "In Oslo"]


async def test_rewinds_and_erasure_reach_an_index_in_another_process(open_store, store, conversation, rows):
    await ask(conversation, "parcel", "first")
    await ask(conversation, "late parcel", "second")
    async with open_store() as other:
        search = QuestionSearch(other, Words())
        assert await answers(search, "parcel") == ["first", "second"]
        await conversation.append(assistant("again"), rewind_to=1)
        assert await answers(search, "parcel", index=False) == ["again"]
        await store.erase_user(user_id="alice")
        assert rows().keys() <= {"embedders", "erased", "lapsing"}
        assert await answers(search, "parcel", index=False) == []

        await ask(conversation, "password", "anew")
        await ask(conversation, "invoice", "later")
        assert await answers(search, "parcel", min_score=0.1) == []
        assert await answers(search, "password", min_score=0.1) == ["anew"]


async def test_a_search_renews_nothing_and_retention_reaches_it(store, conversation, search, clock, rows):
    await ask(conversation, "parcel", "Friday")
    await conversation.set_retention(0)
    clock.advance(hours=23)
    assert await answers(search, "parcel") == ["Friday"]
    clock.advance(hours=2)
    await store.sweep()
    assert await answers(search, "parcel") == []
    assert search._indexes.size == 0
    assert await conversation.version() == 0
    assert "questions" not in rows()


async def test_a_late_indexer_leaves_nothing_of_an_erased_conversation(store, conversation, search, rows):
    await ask(conversation, "secret", "erased")
    async with stalled(search._embedder, "embed", search.index(user_id="alice")):
        await conversation.erase()
        await ask(conversation, "parcel", "anew")
        await store.flush()
    assert not rows().keys() & {"questions", "indexed"}
    assert await answers(search, "parcel", min_score=0.9) == ["anew"]


async def test_each_model_embeds_each_question_once(store, conversation, search, rows):
    await ask(conversation, "parcel", "Friday")
    await asyncio.gather(*(QuestionSearch(store, Words()).index(scope="tenant") for _ in range(3)))
    assert await answers(search, "parcel") == ["Friday"]
    await ask(conversation, "password", "Use the link")
    assert await answers(search, "password", index=False) == ["Friday"]

    same = Words(noise=0.0001)
    assert await QuestionSearch(store, same).index(user_id="alice") == 1
    assert same.seen[1:] == ["password"]
    assert await answers(search, "password", index=False) == ["Use the link", "Friday"]

    other = QuestionSearch(store, Words("other"))
    assert await answers(other, "parcel", index=False) == []
    assert await answers(other, "parcel", min_score=0.9) == ["Friday"]
    assert (rows()["embedders"], rows()["questions"]) == (2, 4)


async def test_what_does_not_fit_in_memory_is_still_searched(store, monkeypatch):
    monkeypatch.setattr(corpus, "_VERSIONS_PER_SPAN", 5)
    monkeypatch.setattr(corpus, "_CONVERSATIONS_PER_QUERY", 2)
    pairs = [(user(f"parcel{' late' * number}"), assistant(str(number))) for number in range(20)]
    for start in range(5):
        await alice(store, f"c{start}").append(*(message for pair in pairs[start::5] for message in pair))
    search = QuestionSearch(store, Words(), cache_size=10_000)
    for limit in (30, 2):
        assert await answers(search, "parcel", limit=limit) == [str(number) for number in range(20)][:limit]
    assert 0 < search._indexes.size <= 10_000


async def test_a_real_model_finds_a_question_by_its_meaning():
    async with temporary_store() as store:
        for number, complaint in enumerate(complaints()):
            await ask(alice(store, f"c{number % 3}"), complaint, "Noted")
        [found] = await QuestionSearch(store, small_embedder()).similar("Is the dog well?", user_id="alice", limit=1)
    assert "puppy" in found.question


async def test_the_embedder_sees_no_more_than_the_store():
    async with temporary_store(redactor=Redactor()) as store:
        await ask(alice(store), "mail ann@example.com", "Sent")
        assert await answers(QuestionSearch(store, model := Words()), "mail bo@example.com") == ["Sent"]
    assert model.seen[1:] == ["mail [EMAIL]"] * 2


async def test_mistakes_are_named(redis_url, monkeypatch):
    async with temporary_store() as store, Store.from_url(redis_url) as no_archive:
        for options, cause in [
            ({}, 'scope="tenant"'),
            ({"scope": "tenant", "user_id": "alice"}, "either"),
            ({"user_id": ""}, "user_id"),
            ({"user_id": "alice", "limit": 101}, "at most 100"),
            ({"user_id": "alice", "min_score": "high"}, "min_score"),
        ]:
            with pytest.raises(InvalidInput, match=cause):
                await QuestionSearch(store, Words()).similar("parcel", **options)
        with pytest.raises(InvalidConfig, match="archive="):
            await answers(QuestionSearch(no_archive, Words()), "parcel")
        with pytest.raises(InvalidConfig, match="finite numbers"):
            await answers(QuestionSearch(store, Words(noise=float("nan"))), "parcel")
        with pytest.raises(InvalidConfig, match="such as FastEmbedder"):
            QuestionSearch(store, "a model's name")
        monkeypatch.setitem(sys.modules, "faiss", None)
        monkeypatch.delitem(sys.modules, "ctxwire.conversation.search.indexes")
        with pytest.raises(InvalidConfig, match=r'pip install "\.\[search\]"$'):
            QuestionSearch(store, Words())

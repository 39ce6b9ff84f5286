"""A prompt is the same whether its process has read every message, or only the stored index."""

import asyncio
import random
from functools import partial
from unittest import mock

import pytest

from ctxwire import Plan, RuleExtractor, Store, WeightedScore
from ctxwire.conversation.prompts.timelines import loading, shared
from ctxwire.storage.tiers import redis_tier
from ctxwire.testing import temporary_store
from tests.support.chat import alice, assistant, calling, result, small_talk, text_in, user

pytestmark = pytest.mark.anyio

WORDS = [
    "parcel",
    "locker",
    "invoice",
    "Lisbon",
    "Friday",
    "refund",
    "depot",
    "order",
    "A-2041",
    "contract",
    "C-7788",
    "blue",
    "lamp",
    "always",
]
LONG = [user("My locker code is 8421."), assistant("Noted."), *small_talk(700)]
NO_SUMMARY = Plan(summarise_at=None, summarise_after_messages=None, summarise_after_tokens=None)


class Unindexed(RuleExtractor):
    """Another extractor has an index of its own."""


def with_chapters_of(units):
    return mock.patch.multiple(shared, CHAPTER_UNITS=units, OPEN_ENTRIES=3)


@pytest.fixture
def entries_read(monkeypatch):
    """Counts the entries that a store reads from now on."""

    def watch(store):
        backend = alice(store)._log.backend
        counts = []
        read = backend.read

        async def counting(name, wanted):
            page = await read(name, wanted)
            counts.append(len(page.entries) + len(page.picked) if page else 0)
            return page

        monkeypatch.setattr(backend, "read", counting)
        return counts

    return watch


async def change_at_random(conversation, chance, unanswered):
    def words():
        return " ".join(chance.choices(WORDS, k=chance.choice([3, 8, 8, 150])))

    match chance.choice(["turns"] * 5 + ["call", "call", "result", "rewind", "state", "mark", "system", "summary"]):
        case "turns":
            speakers = chance.choice([[user], [assistant], [user, assistant] * 2, [user, assistant] * 9])
            await conversation.append(*(say(words()) for say in speakers))
        case "call":
            unanswered.append(f"call{chance.randrange(10**6)}")
            await conversation.append(user(words()), calling(unanswered[-1]))
            if chance.random() < 0.8:
                await conversation.append(result(unanswered.pop(), words()))
        case "result" if unanswered:
            await conversation.append(result(unanswered.pop(chance.randrange(len(unanswered))), words()))
        case "rewind":
            await conversation.append(rewind_to=max(await conversation.version() - chance.choice([1, 2, 5, 40]), 0))
        case "state":
            await conversation.set_state("goal", words()[:40])
        case "mark" if messages := await conversation.messages():
            await conversation.mark(chance.choice(messages), pinned=chance.random() < 0.3, feedback=1)
        case "system":
            await conversation.append({"role": "system", "content": words()[:30]})
        case "summary":
            await conversation.summarise()


@pytest.mark.parametrize("seed", range(2))
async def test_chapters_change_no_prompt(open_store, seed):
    chance = random.Random(seed)
    plain = open_store(extractor=Unindexed())
    async with open_store() as warm, open_store(cache_size=0) as cold, plain:
        unanswered = []
        closed = 0
        await alice(warm).append(user("Hello."))
        for _ in range(45):
            with with_chapters_of(6), mock.patch.object(loading, "CHAPTER_UNITS", 6):
                await change_at_random(alice(warm), chance, unanswered)
                version = await alice(warm).version()
                options = {"budget": chance.choice([500, 1500, 50_000]), "query": " ".join(chance.sample(WORDS, 2))}
                options |= chance.choice([{}, {}, {"policy": WeightedScore()}, {"pending": [user("And now?")]}])
                await alice(warm).assemble(**options)
                await warm.flush()
                options |= chance.choice([{}, {}, {"version": chance.randint(1, version)}])
                prompts = [await alice(each, renew=False).assemble(**options) for each in (warm, cold)]
                loaded = await loading.load_conversation(alice(cold)._log, RuleExtractor())
            closed = max(closed, loaded.history.units.closed)
            if loaded.history.notes.late:
                # The words of a result that comes after its chapter was closed are not indexed.
                options["budget"] = 50_000
                prompts = [await alice(each, renew=False).assemble(**options) for each in (warm, cold)]
            with with_chapters_of(10**6):
                wanted = await alice(plain, renew=False).assemble(**options)
            assert [each.messages for each in prompts] == [wanted.messages] * 2
        assert closed > 20


async def test_another_process_reads_the_index_and_only_some_messages(open_store, store, entries_read, monkeypatch):
    # With an archive, the start has then left Redis.
    monkeypatch.setattr(redis_tier, "TAIL_ENTRIES", 50)
    await alice(store).append(*LONG, user("What is my locker code?"))
    await alice(store).assemble(budget=1000)
    await store.flush()
    async with open_store() as other:
        counts = entries_read(other)
        assert "8421" in text_in(await alice(other).assemble(budget=1000))
        assert sum(counts) < len(LONG) / 3


async def test_an_index_grows_with_the_turns_and_outlasts_a_regeneration(open_store, store, entries_read):
    await alice(store).append(*LONG[:2])
    for turn in range(60):
        await alice(store).append(*small_talk(8, start=8 * turn))
        await alice(store).assemble(budget=1000)
    await alice(store).append(user("What is my locker code?"), rewind_to=await alice(store).version() - 2)
    await store.flush()
    async with open_store() as other:
        counts = entries_read(other)
        assert "8421" in text_in(await alice(other, renew=False).assemble(budget=1000))
        assert sum(counts) < 450


async def test_what_a_rewind_hides_leaves_the_stored_index(open_store, store):
    await alice(store).append(*small_talk(5), *LONG)
    await alice(store).assemble(budget=1000)
    await alice(store).append(*small_talk(300), user("What is my locker code?"), rewind_to=10)
    async with open_store() as other:
        assert "8421" not in text_in(await alice(other).assemble(budget=1000))


async def test_a_conversation_that_begins_again_has_none_of_the_old_index(open_store, store):
    await alice(store).append(*LONG)
    await alice(store).assemble(budget=1000)
    await alice(store).erase()
    await alice(store).append(user("My locker code is 1111."), *LONG[1:], user("What is my locker code?"))
    async with open_store() as other:
        assert "1111" in text_in(await alice(other).assemble(budget=1000))


async def test_erasure_leaves_no_index_in_redis(redis_url, raw_redis):
    def fields():
        hashes = [key for key in raw_redis.scan_iter() if raw_redis.type(key) == b"hash"]
        return [name for key in hashes for name in raw_redis.hkeys(key) if name.startswith(b"index:")]

    async with Store.from_url(redis_url) as store:
        await alice(store).append(*LONG)
        await alice(store).assemble(budget=1000)
        await alice(store, "c2").assemble(budget=1000, memory=True, query="locker")
        await store.flush()
        assert len(fields()) > 3
        await alice(store).erase()
        assert fields() == []


async def test_prompts_that_are_made_while_the_history_grows_are_each_of_one_version(store):
    async def turns(start):
        for turn in range(6):
            await alice(store).append(*small_talk(90 * (turn % 2) + 1, start), user("What is my locker code?"))
            prompt = await alice(store).assemble(budget=1000)
            assert "8421" in text_in(prompt)
            assert (await alice(store).replay(prompt.snapshot.id)).messages == prompt.messages

    await alice(store).append(*LONG[:300])
    await asyncio.gather(*map(turns, range(4)))


class Watched(RuleExtractor):
    def __init__(self):
        super().__init__()
        self.texts = []

    def entities(self, text, /):
        self.texts.append(text)
        return super().entities(text)


async def test_a_message_is_indexed_once_and_only_when_a_prompt_is_trimmed():
    extractor = Watched()
    async with temporary_store(extractor=extractor) as store:
        conversation = alice(store)
        await conversation.append(*LONG[:20], user("What is my locker code?"))
        assert not (await conversation.assemble(budget=100_000, policy=NO_SUMMARY)).snapshot.truncated
        assert extractor.texts == []
        for _ in range(2):
            prompt = await conversation.assemble(budget=200, policy=NO_SUMMARY)
            assert prompt.snapshot.truncated
            assert "8421" in text_in(prompt)
        assert extractor.texts.count("My locker code is 8421.") == 1


async def test_a_history_is_indexed_as_it_was_also_after_a_later_one():
    async with temporary_store() as store:
        conversation = alice(store)
        load = partial(loading.load_conversation, conversation._log, RuleExtractor(), indexed=False)
        await conversation.append(user("My order is A-2041."))
        earlier = (await load()).history
        await conversation.append(assistant("Then its contract is C-7788."))
        later = (await load()).history
        assert earlier.indexer is later.indexer
        for history, values in (later, ["A-2041", "C-7788"]), (earlier, ["A-2041"]):
            assert [entity.value for entity in history.mentions] == values
            assert {len(history.rows), len(history.versions), len(history.roles), len(history.days)} == {len(values)}
            assert history.starts[-1] == history.rows["tokens"].sum()

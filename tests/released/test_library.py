"""Programs that use a store, as the docs of release 0.1.0 show them. Each change since is marked "Upgrade"."""

import asyncio
import inspect
from datetime import UTC, datetime, timedelta

import pytest

import ctxwire
from ctxwire import (
    ARTIFACT_TOOL,
    Budget,
    Document,
    Entity,
    KeepRatio,
    Past,
    Plan,
    Recall,
    Redactor,
    ResultQueue,
    RuleExtractor,
    Settings,
    Store,
    WeightedScore,
    Window,
    blocking,
    compress,
    use_token,
)
from ctxwire.integrations.faiss import QuestionSearch
from ctxwire.integrations.openai_agents import AgentsSession
from ctxwire.testing import Clock, temporary_store
from tests.support.chat import assistant, calling, orders, small_talk, user
from tests.support.servers import PATIENCE

ALICE = {"user_id": "alice", "tenant_id": "acme"}


def assert_has(value, names):
    assert [name for name in names.split() if not hasattr(value, name)] == []


async def test_a_chat_with_turns_retries_edits_and_a_streamed_answer():
    async with temporary_store(service="chat") as store:
        conversation = store.conversation("conv_1", **ALICE, app_id="shop", scenario_id="help", actor_id="agent")
        rival = store.conversation("conv_1", **ALICE, app_id="shop", scenario_id="help")
        async with conversation.turn(wait=1):
            await conversation.append(user("Hello"), key="m1", metadata={"intent": "refund"})
            again = await conversation.append(user("Hello"), key="m1", metadata={"intent": "refund"})
            async with conversation.reply(key="a1", metadata={"model": "m"}) as reply:
                reply.add("Hi")
            async with rival.turn(take_over=True):
                with pytest.raises(ctxwire.TurnLost):
                    await conversation.append(user("Too late"))
        assert (again.version, again.replayed, reply.stored.version) == (1, True, 2)

        with pytest.raises(ctxwire.IdempotencyConflict):
            await conversation.append(user("Other"), key="m1")
        with pytest.raises(ctxwire.VersionConflict):
            await conversation.append(user("Stale"), expect_version=1)
        await conversation.append(assistant("Good day"), rewind_to=1, at=datetime(2024, 3, 9, tzinfo=UTC))
        [answer] = await conversation.messages(last=1, after=1)
        [question] = await conversation.messages(first=20, before=answer.version)
        assert (answer.to_openai(), answer.at.year) == (assistant("Good day"), 2024)
        assert answer.version == await conversation.version()
        assert (question.role, question.content, question.metadata) == ("user", "Hello", {"intent": "refund"})
        assert (question.service, question.actor_id) == ("chat", "agent")
        assert_has(question, "id tokens request_id call_ref duration content_type artifact_id status transient")


async def test_state_documents_settings_and_profiles():
    cities = iter(["Lisbon", "Porto"])

    async def look_up(identity):
        return {"name": identity.user_id, "city": next(cities)}

    async with temporary_store(profile_loader=look_up, profile_ttl=1_800) as store:
        conversation = store.conversation("conv_1", **ALICE)
        await conversation.set_state("order_id", "A17", short_lived=True)
        assert await conversation.update_state("attempts", lambda count: count + 1, default=0) == 1
        await conversation.set_preference("language", "pt")
        returns = Document("returns", "You can return any item within 30 days.", {"page": 1}, kind="knowledge")
        assert await conversation.add_documents(returns, Document("old", "Gone")) == ["returns", "old"]
        assert await conversation.remove_documents("old") == ["old"]
        settings = Settings(prompt_id="shop", prompt_version=3, model="gpt-4o", temperature=0, max_tokens=9, top_p=1)
        await conversation.pin(settings)
        assert await conversation.pin(Settings(model="another")) == settings
        await conversation.load_profile()
        await store.invalidate_profile(**ALICE)
        assert await conversation.load_profile() == {"name": "alice", "city": "Porto"}

        header = await conversation.header()
        assert header.state == await conversation.state() == {"order_id": "A17", "attempts": 1}
        assert (header.preferences, header.settings, header.profile["city"]) == ({"language": "pt"}, settings, "Porto")
        assert (header.document_ids, await conversation.documents()) == (["returns"], [returns])
        assert_has(header, "conversation_id owner version created_at updated_at expires_at turn_count tokens_used")


class QuestionsOnly:
    def rank(self, past: Past):
        assert_has(past, "query entities intent window room now")
        assert_has(past[len(past) - 1], "text tokens turns_ago entities intent")
        scores = past.relevance()
        for place in sorted(scores, key=scores.get, reverse=True):
            if past[place].message.role == "user":
                yield place, scores[place]


async def test_prompts_policies_summaries_and_replay():
    trial = Plan(Recall(embeddings=False), summarise_at=None, trim_at=0.5, summarise_after_messages=None, weight=0)
    extractor = RuleExtractor(entities={"contract": r"C-\d+"}, intents={"churn": "leave|quit"})
    async with temporary_store(policies={"recall": Plan(weight=9), "trial": trial}, extractor=extractor) as store:
        conversation = store.conversation("conv_1", **ALICE)
        locker = user("My locker is 8421, under C-2041.")
        asked = await conversation.append(locker, assistant("Noted."), *small_talk(40), user("Which is my locker?"))
        await conversation.mark(10, pinned=True, feedback=1)
        quote = Entity("quote", "Q7", expires_at=datetime.now(UTC) + timedelta(hours=1), short_lived=False)
        await conversation.add_entities(quote)
        assert [entity.value for entity in await conversation.entities()] == ["Q7", "C-2041"]
        await conversation.remove_entities(quote)

        for policy in "trial", KeepRatio(0.3, keywords=["locker"]), WeightedScore(threshold=0.1), QuestionsOnly():
            prompt = await conversation.assemble(budget=600, query="locker", policy=policy, version=asked.version)
            assert prompt.snapshot.decision(1).kept, policy

        prompt = await conversation.assemble(
            budget=Budget(window=1_000, reserve=100),
            system="Be brief.",
            tools=[ARTIFACT_TOOL],
            documents=[Document("lockers", "A locker opens with its number.")],
            profile=True,
            model="gpt-4o",
        )
        snapshot = prompt.snapshot
        assert prompt.messages[0] == {"role": "system", "content": "Be brief."}
        assert prompt.to_anthropic()["messages"][-1]["role"] == "user"
        assert prompt.tokens <= snapshot.limit < snapshot.budget == 1_000
        assert (snapshot.policy, snapshot.truncated, snapshot.decision(10).reason) == ("recall", True, "pinned")
        assert_has(snapshot, "request_id at conversation_id version tokens demand summarise_at trim_at compressed")
        assert_has(snapshot, "summary documents omitted_documents expired_entities")
        assert_has(snapshot.decisions[0], "first last count")
        assert [recorded.to_dict()["hash"] for recorded in await conversation.snapshots()] == [prompt.hash]
        assert (await conversation.replay(snapshot.id)).messages == prompt.messages
        assert not (await conversation.replay(policy=Window(), budget=600)).snapshot.decision(1).kept
        with pytest.raises(ctxwire.BudgetTooSmall) as refusal:
            await conversation.assemble(budget=5)
        assert refusal.value.needed > refusal.value.budget == 5

        await store.flush()
        summary = await conversation.summarise()
        assert summary == await conversation.summary()
        assert_has(summary, "version first last text goal confirmed open objects")


async def test_tool_results_and_their_originals():
    def shorten_diff(text, *, budget, query):
        return "One line changed."

    compressors = {"text/x-diff": shorten_diff}
    diff = "+ a line\n" * 500
    assert "One line changed." in compress(diff, budget=80, content_type="text/x-diff", compressors=compressors).text

    async with temporary_store(tool_weights={"search": 3}, compressors=compressors) as store:
        conversation = store.conversation("conv_1", **ALICE)
        search, patch = (await conversation.append(user("Go"), calling("a", "b", name="search"))).tool_calls
        await conversation.add_tool_result(search, "The service did not answer.", status="error")
        await conversation.add_tool_result(search.ref, orders(), duration=0.2, key="r1", metadata={"try": 2})
        await conversation.add_tool_result(patch, diff, content_type="text/x-diff", transient=True, transient_budget=99)

        search, patch = await conversation.tool_calls()
        assert (search.id, search.name, search.arguments, search.duration) == ("a", "search", "{}", 0.2)
        assert [attempt.status for attempt in search.attempts] == ["error", "success"]
        assert (patch.sequence, patch.result.call_id, patch.result.transient) == (1, "b", True)
        assert patch.result.payload.startswith("One line changed.")

        artifact_id = search.result.artifact_id
        original = await conversation.artifact(artifact_id)
        assert "A00380" in await conversation.search_artifact(artifact_id, "A00380", budget=500)
        assert "A00000" in await conversation.run_artifact_tool({"artifact_id": artifact_id}, budget=500)
        short = compress(original, budget=200, query="What did A00380 cost?", tool="search", model="gpt-4o")
        assert "2660.50" in short.text
        assert short.tokens <= 200 < short.original_tokens


async def test_tool_results_as_events(redis_url, keyring):
    async with Store.from_url(redis_url, replicas=0, timeout=30) as store:
        conversation = store.conversation("conv_1", **ALICE)
        [call] = (await conversation.append(user("Go"), calling("a"))).tool_calls
        queue = ResultQueue(store, max_events=100_000, max_bytes=256 * 2**20)
        with use_token(keyring.mint("conv_1", **ALICE), store=store):
            await queue.publish(call, {"state": "shipped"}, duration=0.2)
        assert await queue.backlog() == 1

        worker = asyncio.create_task(queue.work(keyring, reclaim_after=30))
        [call] = await conversation.wait_for_results(timeout=PATIENCE)
        worker.cancel()
        await asyncio.wait([worker])
        assert call.result.payload == '{"state":"shipped"}'
        assert (await queue.dead_letters(), await queue.retry("none"), await queue.discard("none")) == ([], 0, 0)


async def test_redaction_listing_export_retention_and_erasure(redis_url, sqlite_url, monkeypatch):
    monkeypatch.setenv("CTXWIRE_STORE", redis_url)
    monkeypatch.setenv("CTXWIRE_ARCHIVE", sqlite_url)
    redactor = Redactor(("email", "phone"), patterns={"ticket": r"T-\d{6}"}, regions=["GB", "DE"])
    assert redactor.text("T-123456") == "[TICKET]"

    async def keep_complaints(conversation):
        return "forever" if (await conversation.state()).get("intent") == "complaint" else 30

    # Upgrade: write_through=False, to write behind as before.
    options = {"write_through": False, "archiver": False, "timeout": 30}
    async with Store.from_env(redactor=redactor, retention=keep_complaints, **options) as store:
        first, second = (store.conversation(name, **ALICE) for name in ("conv_1", "conv_2"))
        await first.append(user("I am a@example.com"))
        await first.set_retention(365)
        await second.append(user("Bye"))
        await second.close()
        with pytest.raises(ctxwire.ConversationClosed):
            await second.append(user("One more thing"))

        page = await store.conversations(**ALICE, limit=1, changed_since=datetime(2024, 1, 1, tzinfo=UTC))
        more = await store.conversations(**ALICE, cursor=page.cursor)
        listed = {item.conversation_id: (item.status, item.retention) for item in page.items + more.items}
        assert (listed, more.cursor) == ({"conv_1": ("active", 365), "conv_2": ("closed", None)}, None)
        assert await store.sweep(review=True) == 0

        lines = [line async for line in store.export_lines(**ALICE, conversation_id="conv_1")]
        assert (await first.erase(), await store.erase_user(**ALICE)) == (True, 1)
        with pytest.raises(ctxwire.ConversationNotFound):
            await first.header()

    async with temporary_store() as elsewhere:
        assert await elsewhere.import_lines(lines) == 1
        [message] = await elsewhere.conversation("conv_1", **ALICE, renew=False).messages()
        assert message.content == "I am [EMAIL]"


def test_a_blocking_job_sees_a_conversation_suspended_and_then_expired():
    clock = Clock()
    # Upgrade: ttl=86_400, to go on deleting after a day.
    with blocking(temporary_store(clock=clock, ttl=86_400, suspend_after=1_800, strict_suspension=True)) as store:
        conversation = store.conversation("conv_1", **ALICE)
        with conversation.turn():
            conversation.append(user("Hello"))
        clock.advance(minutes=31)
        with pytest.raises(ctxwire.ConversationSuspended):
            conversation.assemble(budget=4_000)
        clock.advance(hours=25)
        assert conversation.version() == 0


class WordEmbedder:
    async def embed(self, texts):
        return [[1, 10 * ("parcel" in text)] for text in texts]


async def test_agent_frameworks_share_a_conversation_that_search_then_finds():
    from ctxwire.integrations.langchain import ChatMessageHistory

    async with temporary_store() as store:
        conversation = store.conversation("conv_1", **ALICE)
        await AgentsSession(conversation).add_items([user("Where is my parcel?"), assistant("In Lisbon.")])
        history = await ChatMessageHistory(conversation).aget_messages()
        assert [message.type for message in history] == ["human", "ai"]

        search = QuestionSearch(store, WordEmbedder(), cache_size=2**20)
        assert await search.index(tenant_id="acme", scope="tenant") == 1
        [found] = await search.similar("My parcel?", **ALICE, limit=5, min_score=0.6, index=False)
        assert (found.question, found.answer, found.conversation_id) == ("Where is my parcel?", "In Lisbon.", "conv_1")


def test_the_names_for_type_hints_and_the_model_adapters_are_there():
    from ctxwire.integrations.fastembed import FastEmbedder
    from ctxwire.integrations.openai import OpenAIModel

    assert_has(ctxwire, "Appended Compressed ContextToken Conversation DeadLetter Decision Header Listing Message")
    assert_has(ctxwire, "Overview Passage Prompt Reply Snapshot Summary ToolCall ToolResult")
    assert_has(ctxwire, "Compressor Embedder Extractor FieldRanker Policy Summariser")
    # Their arguments are only bound, since each would need a model.
    model_options = dict.fromkeys(["base_url", "api_key", "options", "batch_size", "client"])
    inspect.signature(OpenAIModel).bind("qwen3-4b", **model_options)
    inspect.signature(FastEmbedder).bind()
    store_options = dict.fromkeys(["tenants", "field_ranker", "summariser", "embedder", "model_timeout"])
    inspect.signature(Store.from_url).bind("redis://localhost", **store_options)


def test_each_error_has_its_status():
    names_by_status = {
        400: "InvalidInput NoContext",
        401: "InvalidToken",
        404: "ConversationNotFound",
        409: "ConversationBusy TurnLost VersionConflict",
        413: "LimitExceeded",
        422: "IdempotencyConflict BudgetTooSmall",
        423: "ConversationClosed ConversationSuspended",
        429: "BacklogFull",
        500: "InvalidConfig",
        503: "StoreUnavailable",
    }
    for status, names in names_by_status.items():
        for name in names.split():
            error = getattr(ctxwire, name)
            assert issubclass(error, ctxwire.CtxwireError)
            assert error.status == status, name

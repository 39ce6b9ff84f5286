import json
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import httpx
import pytest
from lxml import html

from ctxwire import Document, InvalidConfig, KeepRatio, Plan, Store, Window, use_token
from ctxwire.conversation.prompts.snapshots import records
from ctxwire.inspector.app import create_inspector
from ctxwire.inspector.lookup import log_of
from ctxwire.model.identity import Address
from ctxwire.model.values import to_json
from ctxwire.storage.codec import pack
from tests.inspector.support import FORGOTTEN, HOSTILE, KEY, strange_answer
from tests.released.dumps import NOW, load_sqlite
from tests.support.chat import alice, answered, assistant, calling, fill, orders, result, results_in, small_talk, user

C1 = {"user": "alice", "id": "c1"}
RELEASED = Path(__file__).parents[1] / "released/data/0.1.0"
PAGES = ("/", "/conversation", "/call", "/prompt", "/compare", "/entry", "/document", "/policies")
on_sqlite = pytest.mark.parametrize("urls", ["sqlite"], indirect=True)


def client_of(store, **options):
    transport = httpx.ASGITransport(create_inspector(store, KEY))
    return httpx.AsyncClient(transport=transport, base_url="http://inspector:8082", **options)


async def read(store, path, status=200, **query):
    async with client_of(store, headers={"authorization": f"Bearer {KEY}"}) as client:
        response = await client.get(path, params=query or None)
    assert response.status_code == status, response.text
    return html.fromstring(response.text)


def texts(page, name):
    return [" ".join(element.text_content().split()) for element in page.find_class(name)]


def target(page, label):
    return page.xpath("//a[contains(., $label)]/@href", label=label)[0]


async def test_the_timeline_names_each_writer_and_places_the_call(store, open_store, keyring):
    await strange_answer(open_store, keyring)
    page = await read(store, "/conversation", **C1)
    assert [who for who in texts(page, "who") if "summary" not in who][-6:] == [
        "document dialogue",
        "user dialogue",
        "assistant dialogue",
        "tool orders",
        "Model call inference",
        "assistant dialogue",
    ]
    found = await read(store, "/conversation", **C1, q="request-7")
    assert [who.split()[0] for who in texts(found, "who")] == ["user", "assistant", "tool", "Model"]


@on_sqlite
async def test_the_chart_has_a_column_for_each_turn_stacked_by_speaker(store, conversation):
    await conversation.append(user("Where is my order?"), calling("c"), result("c", "Sent."), assistant("On its way."))
    await conversation.set_state("step", "tracking")
    await conversation.append(user("Thanks."), assistant("Any time."))
    page = await read(store, "/conversation", **C1)
    counts = page.xpath("//div[@class='facts']/span/text()")
    asked, call, found, answer, thanks, reply = (int(count.split()[0]) for count in counts)
    turns = {
        "#v1": {"user": asked, "assistant": call + answer, "tool": found},
        "#v6": {"user": thanks, "assistant": reply},
    }
    tallest = sum(turns["#v1"].values())
    columns = page.xpath("//section[contains(h2, 'Tokens per turn')]//a")
    assert [column.get("href") for column in columns] == list(turns)
    for column, turn in zip(columns, turns.values(), strict=True):
        heights = {rect.get("class"): float(rect.get("height")[:-1]) for rect in column.xpath(".//rect[@y]")}
        assert heights == pytest.approx({name: 100 * tokens / tallest for name, tokens in turn.items()}, abs=0.01)


async def test_a_call_shows_its_budget_and_accounts_for_every_message(store, open_store, keyring):
    snapshot = (await strange_answer(open_store, keyring)).snapshot
    page = await read(store, "/call", **C1, call=snapshot.id)
    widths = {rect.get("class"): float(rect.get("width")[:-1]) for rect in page.iter("rect")}
    assert widths.pop("track") == 100
    assert widths == pytest.approx({part: count / 7 for part, count in snapshot.tokens.items() if count}, abs=0.02)
    assert [round(float(line.get("x1")[:-1])) for line in page.iter("line")] == [70, 90]
    for run, decision in zip(page.find_class("run"), snapshot.decisions, strict=True):
        skipped = sum(int(text.split()[0]) for text in texts(run, "skipped"))
        assert len(run.find_class("entry")) + skipped == decision.count
        assert decision.reason in texts(run, "why")[0]
    assert "Where is order A00305?" in page.text_content()
    assert "It is in town 16." in page.text_content()


async def test_a_result_stands_beside_what_each_call_made_of_it(store, conversation):
    await conversation.append(user("Where is order A00305?"))
    stored = await answered(conversation, orders())
    sent = await conversation.assemble(budget=400)
    await conversation.append(*small_talk(40), user("And the total of A00123?"))
    recalled = await conversation.assemble(budget=900, policy=Plan(summarise_at=None, summarise_after_messages=None))

    async def sides(**query):
        page = await read(store, "/entry", **C1, version=stored.version, **query)
        return [page.find_class(name)[0].find("pre").text_content() for name in ("original", "compressed")]

    assert await sides(call=sent.snapshot.id, stored=1) == [stored.content, results_in(sent)[0]]
    _, latest = await sides(call=recalled.snapshot.id)
    assert "A00123" in latest
    assert any(latest in (message["content"] or "") for message in recalled.messages)


@on_sqlite
async def test_entries_of_every_kind_are_shown_and_a_rewind_counts_from_its_time(store, conversation):
    await conversation.append(user("a"), assistant("regretted"))
    before = await conversation.assemble(budget=100)
    await conversation.append(assistant("better"), rewind_to=1)
    after = await conversation.assemble(budget=100)
    for prompt, fates in (
        (before, ["kept: turn"] * 2 + ["absent: later"]),
        (after, ["kept: turn", "absent: rewound", "kept: turn"]),
    ):
        page = await read(store, "/conversation", **C1, call=prompt.snapshot.id)
        assert [texts(why, "badge")[0] for why in page.find_class("why")] == fates

    await fill(other := alice(store, "all"))
    await other.close()
    shown = texts(await read(store, "/conversation", user="alice", id="all"), "text")
    assert {"Hides the messages after version 1.", "calls look_up({})", "deleted removed", "policy loaded"} < set(shown)
    assert shown[-3:] == ['{"model": "gpt-4o"}', "Kept for 90 days.", "The conversation was closed."]


@on_sqlite
async def test_a_time_with_no_form_in_utc_is_shown_as_it_is(store, conversation):
    for at in "0001-01-01T00:00+01:00", "2024-05-06T09:00+02:00":
        await conversation.append(user("a"), at=datetime.fromisoformat(at))
    page = await read(store, "/conversation", **C1)
    assert page.xpath("//time/text()") == ["01 Jan 00:00:00", "06 May 07:00:00"]


@on_sqlite
async def test_the_answer_to_a_retry_is_not_that_of_the_call_that_failed(store, conversation, keyring):
    await conversation.append(user("a"))
    calls = []
    for request in "failed", "retried":
        with use_token(keyring.mint("c1", user_id="alice", request_id=request)):
            calls.append((await conversation.assemble(budget=100)).snapshot.id)
            if request == "retried":
                await conversation.append(assistant("At last."))
    pages = [await read(store, "/call", **C1, call=call) for call in calls]
    assert ["At last." in page.text_content() for page in pages] == [False, True]


@on_sqlite
async def test_an_answer_of_several_items_belongs_to_its_own_requests_call(store, conversation, keyring):
    await conversation.append(user("a"))
    calls = []
    for request in "answering", "peeking":
        with use_token(keyring.mint("c1", user_id="alice", request_id=request)):
            calls.append((await conversation.assemble(budget=100)).snapshot.id)
    with use_token(keyring.mint("c1", user_id="alice", request_id="answering")):
        await conversation.append({"type": "reasoning", "id": "r", "summary": []}, assistant("At last."))
    pages = [await read(store, "/call", **C1, call=call) for call in calls]
    assert ["At last." in page.text_content() for page in pages] == [True, False]
    assert calls[0] in target(await read(store, "/entry", **C1, version=3), "The model call that it answers")


@on_sqlite
async def test_overlapping_requests_each_show_their_own_answer(store, conversation, keyring):
    tokens = {request: keyring.mint("c1", user_id="alice", request_id=request) for request in ("one", "two")}
    calls = {}
    for request, token in tokens.items():
        with use_token(token):
            await conversation.append(user(f"Question {request}"))
            calls[request] = (await conversation.assemble(budget=100)).snapshot.id
    for request, token in tokens.items():
        with use_token(token):
            await conversation.append(assistant(f"Reply {request}"))
    for request, call in calls.items():
        page = await read(store, "/call", **C1, call=call)
        assert f"Reply {request}" in page.get_element_by_id("answer").text_content()


@on_sqlite
async def test_a_call_from_before_a_rollback_is_counted(store, conversation):
    await conversation.append(user("a"))
    await conversation.assemble(budget=100)
    log = log_of(store, Address("default", "alice", None, None, "c1"))
    [record] = await records(log)
    incarnation = (await log.existing_head()).head["incarnation"]
    await log.backend.add_prompt(log.name, incarnation, {"plost": pack(to_json(record | {"tip": "lost"}))}, 32)
    page = await read(store, "/conversation", **C1)
    assert texts(page, "notice") == ["Left out: 1 model call from before the log was rolled back."]


async def test_a_prompt_that_the_first_release_recorded_opens_in_each_format(tmp_path):
    load_sqlite(tmp_path / "data.db", (RELEASED / "store.sqlite.sql").read_text())
    async with Store.from_url(f"sqlite:///{tmp_path}/data.db", clock=lambda: NOW + 60) as store:
        timeline = await read(store, target(await read(store, "/"), "c1"))
        call = await read(store, target(timeline, "Last model call"))
        for format in "Anthropic", "Responses", "Chat Completions":
            page = await read(store, target(call, format))
            assert not texts(page, "warning")
        shown = json.loads(page.get_element_by_id("json").find("pre").text_content())
        assert shown["messages"] == json.loads((RELEASED / "prompt.json").read_text())
        links = call.xpath("//a[contains(@class, 'badge')]/@href")
        assert {urlsplit(link).path for link in links} == {"/entry", "/document"}
        for link in links:
            page = await read(store, link)
            # The preferences are a document that no single entry holds.
            assert texts(page, "compressed" if "name=preferences" in link else "original")


@on_sqlite
async def test_a_comparison_tells_moved_text_from_text_that_only_one_prompt_has(store, conversation):
    await conversation.append(user("Hello."), assistant("Hi."))
    await conversation.add_documents(Document("terms", "Returns take 30 days."))
    await conversation.append(user("Do returns take long?"), assistant("No."), user("Where is order A00305?"))
    await answered(conversation, orders())
    call = (await conversation.assemble(budget=1500)).snapshot.id
    page = await read(store, "/compare", **C1, call=call, budget=30_000)
    assert texts(page, "moved")
    assert "Returns take" not in "".join(texts(page, "removed") + texts(page, "added"))
    assert "A00499" in texts(page, "added")[-1]


@on_sqlite
async def test_each_result_in_one_message_has_its_own_tool_and_compressed_form(store, conversation):
    uses = [{"type": "tool_use", "id": name, "name": f"list_{name}", "input": {}} for name in ("open", "paid")]
    payloads = {"paid": json.dumps(orders()[:250]), "open": json.dumps(orders()[250:])}
    results = [{"type": "tool_result", "tool_use_id": name, "content": text} for name, text in payloads.items()]
    await conversation.append(user("Compare A00007 with A00407."), assistant(uses), user(results))
    sent_open, sent_paid = results_in(await conversation.assemble(budget=800))
    page = await read(store, "/entry", **C1, version=3)
    assert texts(page, "asked") == ["Result of list_paid({}) · id paid", "Result of list_open({}) · id open"]
    assert [one.find("pre").text_content() for one in page.find_class("compressed")] == [sent_paid, sent_open]


@on_sqlite
async def test_results_with_one_id_answer_in_order_and_a_stray_one_says_so(store, conversation):
    twice = calling("c", name="first")
    twice["tool_calls"] += calling("c", name="second")["tool_calls"]
    await conversation.append(user("a"), twice, result("c", "1"), result("c", "2"), result("x", "3"))
    named = texts(await read(store, "/conversation", **C1), "asked")
    assert named[:2] == ["Result of first({}) · id c", "Result of second({}) · id c"]
    assert "No call in the 500 entries before it" in named[2]


@on_sqlite
async def test_a_bounded_search_says_what_it_left_and_goes_on(store, keyring, clock, monkeypatch):
    monkeypatch.setattr("ctxwire.inspector.id_search.CONVERSATIONS_SEARCHED", 1)
    with use_token(keyring.mint("old", user_id="alice", request_id="request-1")):
        await alice(store, "old").append(user("a"))
    clock.advance(seconds=1)
    await alice(store).append(*small_talk(260))

    page = await read(store, "/", q="request-1")
    assert "Nothing was found" in page.text_content()
    assert "Those that changed earlier were not searched" in page.text_content()
    assert "In 1 long conversation, entries before the last 500 were not searched" in page.text_content()
    older = await read(store, target(page, "Search older"))
    assert texts(await read(store, target(older, "Its entries")), "text") == ["a"]

    page = await read(store, "/conversation", **C1, q="chatter")
    assert "entries before version 421 were not searched" in page.text_content()
    assert texts(await read(store, target(page, "Earlier")), "version")[-1] == "420"


@on_sqlite
async def test_json_too_long_for_the_page_is_not_offered_in_part(store, conversation):
    await conversation.append(user("word " * 41_000))
    prompt = await conversation.assemble(budget=100_000)
    page = await read(store, "/prompt", **C1, call=prompt.snapshot.id)
    assert page.get_element_by_id("json").find("pre") is None
    async with client_of(store, headers={"authorization": f"Bearer {KEY}"}) as client:
        assert (await client.get(target(page, "Open it alone"))).json() == {"messages": prompt.messages}


@on_sqlite
async def test_a_format_that_cannot_take_the_prompt_says_why(store, conversation):
    await conversation.append(user([{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]))
    call = (await conversation.assemble(budget=5000)).snapshot.id
    assert not texts(await read(store, "/prompt", **C1, call=call), "warning")
    assert "cannot be sent" in texts(await read(store, "/prompt", **C1, call=call, format="anthropic"), "warning")[0]


@on_sqlite
async def test_a_comparison_warns_if_the_policy_had_other_settings(store, conversation):
    await conversation.append(*small_talk(40), user("Which number?"))
    for policy, warnings in (KeepRatio(), 0), (KeepRatio(0.01), 1):
        call = (await conversation.assemble(budget=600, policy=policy)).snapshot.id
        for budget in 700, "":
            page = await read(store, "/compare", **C1, call=call, policy="KeepRatio", budget=budget)
            assert len(texts(page, "warning")) == warnings


@on_sqlite
async def test_policies_stand_side_by_side(open_store):
    async with open_store(policies={"recall": Plan(), "window": Window()}) as store:
        for name in "recall", "window":
            await alice(store, name).append(user(FORGOTTEN), *small_talk(20), user("Who breeds llamas?"))
            prompt = await alice(store, name).assemble(budget=300, policy=name)
        query = {"user": "alice", "id": "window", "call": prompt.snapshot.id}
        first = (await read(store, "/compare", **query)).xpath("//tr[td]")[0]
        assert (FORGOTTEN in first.text_content(), texts(first, "badge")) == (True, ["dropped: low value", "recalled"])
        assert "needs a budget" in texts(await read(store, "/compare", **query, budget=5), "warning")[0]

        recall, window = (await read(store, "/policies")).find_class("card")
        assert ("0.0 recalled" in texts(recall, "badge"), "0.0 recalled" in texts(window, "badge")) == (False, True)


async def test_the_list_is_filtered_and_paged(store, clock):
    owners = [("acme", "alice"), ("acme", "bob"), ("globex", "alice")]
    for number in range(54):
        tenant, name = owners[number % 3]
        clock.advance(seconds=1)
        await store.conversation(f"c{number}", user_id=name, tenant_id=tenant).append(user("a"))

    def listed(page):
        return [int(name[1:]) for name in page.xpath("//td/a/b/text()")]

    first = await read(store, "/")
    assert listed(first) + listed(await read(store, target(first, "Older"))) == list(range(53, -1, -1))
    assert listed(await read(store, "/", tenant="acme", user="bob")) == list(range(52, 0, -3))
    assert {number % 3 for number in listed(await read(store, "/", user="alice"))} == {0, 2}
    assert listed(await read(store, "/", id="c5")) == [5]


async def test_a_long_conversation_opens_by_reading_one_page(redis_url, raw_redis):
    async with Store.from_url(redis_url, timeout=30) as store:
        await alice(store).append(user(FORGOTTEN), *small_talk(5000)[1:])
        sent = raw_redis.info()["total_net_output_bytes"]
        page = await read(store, "/conversation", **C1)
        assert raw_redis.info()["total_net_output_bytes"] - sent < 50_000
        assert texts(page, "version") == [str(version) for version in range(9901, 10_001)]
        assert texts(await read(store, target(page, "Earlier")), "version")[-1] == "9900"
        assert texts(await read(store, target(page, "First")), "version")[0] == "1"
        assert texts(await read(store, "/conversation", **C1, q="LLAMAS"), "text") == [FORGOTTEN]


@on_sqlite
async def test_stored_text_stays_text_on_every_page(open_store):
    async with open_store(service=HOSTILE, policies={HOSTILE: Plan()}) as store:
        owner = dict.fromkeys(("user_id", "tenant_id", "app_id", "actor_id"), HOSTILE)
        conversation = store.conversation("c1", **owner)
        await conversation.add_documents(Document(HOSTILE, HOSTILE))
        await conversation.set_state(HOSTILE, HOSTILE)
        await conversation.append(user(HOSTILE), calling("x", name=HOSTILE), user(HOSTILE))
        await answered(conversation, HOSTILE * 100)
        await conversation.assemble(budget=600, system=HOSTILE, query=HOSTILE, tools=[{HOSTILE: HOSTILE}])

        searched = {"tenant": HOSTILE, "user": HOSTILE, "app": HOSTILE, "id": "c1", "q": "<script>"}
        waiting, seen = [f"/conversation?{urlencode(searched)}", f"/?{urlencode({'q': HOSTILE})}", "/"], set()
        while waiting:
            page = await read(store, waiting.pop())
            assert not page.xpath("//script | //img | //@onerror")
            assert not {"\x1b", "\x9b", "\u202e"} & set(page.text_content())
            assert '<script>document.title = "run"</script>' in page.text_content()
            for field in page.xpath("//input[@name='user'][@value != '']"):
                assert field.get("value") == HOSTILE
            for link in page.xpath("//a/@href"):
                parts = urlsplit(link)
                query = parse_qs(parts.query)
                if parts.path and "raw" not in query and (kind := (parts.path, *query.get("version", ()))) not in seen:
                    seen.add(kind)
                    waiting.append(link)
    assert {path for path, *_ in seen} == set(PAGES)


async def test_looking_changes_nothing(store, conversation, open_store, keyring, clock):
    call = (await strange_answer(open_store, keyring)).snapshot.id
    looking = alice(store, renew=False)
    before = await looking.header(), await looking.snapshots()
    clock.advance(minutes=5)
    for path in PAGES:
        await read(store, path, **C1, call=call, version=1, name="returns", q="request-7")
    assert (await looking.header(), await looking.snapshots()) == before


@on_sqlite
@pytest.mark.parametrize(
    ("path", "query", "status", "cause"),
    [
        ("/conversation", {"id": "other"}, 404, "never written"),
        ("/conversation", {"id": "a b"}, 400, "conversation id"),
        ("/conversation", {"before": "-1"}, 400, "whole number"),
        ("/call", {"call": "gone"}, 404, "not on record"),
        ("/entry", {"version": 9}, 404, "at version 1"),
        ("/entry", {"version": 1, "raw": 1}, 404, "no such text"),
        ("/prompt", {"format": "xml"}, 400, "chat, responses, anthropic"),
        ("/", {"cursor": "x"}, 400, "cursor"),
        ("/nowhere", {}, 404, "Not Found"),
    ],
)
async def test_a_wrong_address_is_explained(store, conversation, path, query, status, cause):
    await conversation.append(user("a"))
    assert cause in (await read(store, path, status, **C1 | query)).text_content()


@on_sqlite
async def test_only_the_key_opens_it(store, conversation):
    await conversation.append(user("private"))
    async with client_of(store) as client:
        for attempt in {}, {"params": {"key": "wrong"}}, {"headers": {"authorization": b"Bearer \xe9"}}:
            assert (await client.get("/", **attempt)).status_code == 401
        assert (await client.post("/", data={"key": ""})).status_code == 401
        assert (await client.get("/healthz")).status_code == 200

        entered = await client.get("/conversation", params=C1 | {"key": KEY})
        assert entered.headers["location"] == "/conversation?user=alice&id=c1"
        assert "HttpOnly" in entered.headers["set-cookie"]
        assert KEY not in entered.headers["set-cookie"]
        page = await client.get(entered.headers["location"])
        assert "private" in page.text
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert (await client.delete(entered.headers["location"])).status_code == 405
        assert (await client.get(f"http://inspector:8082//elsewhere?key={KEY}")).headers["location"] == "/"
    with pytest.raises(InvalidConfig, match="16 characters"):
        create_inspector(store, "short")

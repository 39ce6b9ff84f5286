"""What a chat product lists: titles, labels and earlier answers, but no children."""

import json

import httpx
import pytest
from starlette.responses import JSONResponse

from ctxwire import (
    AsyncPropagatingTransport,
    ContextMiddleware,
    InvalidInput,
    LimitExceeded,
    current_conversation,
    use_token,
)
from tests.support.chat import assistant, calling, result, user

pytestmark = pytest.mark.anyio


async def listed(store, **options):
    return [(each.conversation_id, each.title, each.labels) for each in (await store.conversations(**options)).items]


async def test_a_title_is_the_first_words_until_one_is_set(store, conversation):
    await conversation.append({"role": "system", "content": "Rules."}, user(" Where is\nmy order?"), assistant("Here."))
    assert await listed(store) == [("c1", "Where is my order?", [])]
    await conversation.set_title("Order")
    assert await listed(store) == [("c1", "Order", [])]
    await conversation.set_title(None)
    assert (await conversation.header()).title == "Where is my order?"
    await conversation.append(user("word " * 100), rewind_to=1)
    assert (await conversation.header()).title == ("word " * 12)[:59] + "…" == (await listed(store))[0][1]


async def test_a_list_is_filtered_by_a_label_page_by_page(store, clock):
    for number in range(7):
        conversation = store.conversation(f"c{number}", user_id=f"user{number % 2}")
        await conversation.append(user("hi"))
        await conversation.add_labels("all", *(["waiting for a human"] if number % 3 == 0 else []))
        clock.advance(1)
    first = await store.conversations(label="waiting for a human", limit=2)
    assert [each.conversation_id for each in first.items] == ["c6", "c3"]
    last = [("c0", "hi", ["all", "waiting for a human"])]
    assert await listed(store, label="waiting for a human", cursor=first.cursor) == last
    await conversation.remove_labels("waiting for a human", "unknown")
    assert await listed(store, label="waiting for a human", user_id="user0") == last
    with pytest.raises(LimitExceeded):
        await conversation.add_labels(*map(str, range(16)))


async def test_all_answers_to_a_question_can_be_read(conversation):
    await conversation.append(user("q"), assistant("first"), user("next"), assistant("to the next"))
    await conversation.append(calling("a"), result("a", "x"), assistant("second"), rewind_to=1)
    question, *_, answer = await conversation.messages()
    for given in question, answer, 2:
        assert [message.text for message in await conversation.answers_to(given)] == ["first", "second"]
    with pytest.raises(InvalidInput, match="no message"):
        await conversation.answers_to(99)


async def test_children_are_not_listed_and_go_with_their_parent(store, conversation):
    family = [conversation, conversation.child("research"), conversation.child("research").child("deep")]
    other = store.conversation("c10", user_id="alice")
    for each in *family, other, other.child("research"):
        await each.append(user(each.id))
    assert sorted(row[0] for row in await listed(store)) == ["c1", "c10"]
    lines = [line async for line in store.export_lines(conversation_id="c1")]
    assert sorted(json.loads(line)["conversation_id"] for line in lines) == [each.id for each in family]

    assert await conversation.erase()
    assert [await each.version() for each in (*family, other.child("research"))] == [0, 0, 0, 1]
    await store.import_lines(lines)
    assert [(await each.messages())[0].text for each in family] == [each.id for each in family]
    assert len(await listed(store)) == 2


async def test_a_child_is_propagated_by_a_service_that_cannot_sign(store, conversation, keyring):
    async def service(scope, receive, send):
        await current_conversation().append(user("scratch"))
        await JSONResponse(current_conversation().id)(scope, receive, send)

    app = ContextMiddleware(service, keyring=keyring, store=store)
    transport = AsyncPropagatingTransport(httpx.ASGITransport(app), allow=["http://peer"])
    async with httpx.AsyncClient(transport=transport) as client:
        with use_token(keyring.mint("c1", user_id="alice"), store=store):
            with current_conversation().child("research").as_current():
                assert (await client.get("http://peer/")).json() == "c1~research"
            assert current_conversation().id == "c1"
    assert (await conversation.version(), await conversation.child("research").version()) == (0, 1)

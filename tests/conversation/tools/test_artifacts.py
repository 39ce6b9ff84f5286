import json
import re

import pytest
from openai.types.chat import ChatCompletionFunctionTool

from ctxwire import ARTIFACT_TOOL, ConversationNotFound
from ctxwire.testing import temporary_store
from tests.support.chat import alice, answered, expiring, orders, results_in, user


@pytest.fixture
async def local():
    async with temporary_store() as store:
        yield alice(store)


@pytest.mark.parametrize("count", [15, 500], ids=["inline", "apart"])
async def test_another_service_fetches_and_searches_what_a_prompt_names(conversation, open_store, clock, count):
    await answered(conversation, orders(count))
    [text] = results_in(await conversation.assemble(budget=130))
    [artifact_id] = re.findall(r"artifact (\w+)", text)

    clock.advance(hours=10)
    async with open_store() as other:
        assert json.loads(await alice(other).artifact(artifact_id)) == orders(count)
        assert '"A00011","total":"77.50"' in await alice(other).search_artifact(artifact_id, "A00011", budget=120)
        stranger = other.conversation("c1", user_id="bob")
        await stranger.append(user("hi"))
        assert await stranger.search_artifact(artifact_id, "A00011") is None


@pytest.mark.parametrize("urls", ["redis", "sqlite"], indirect=True)
@expiring
async def test_expired_differs_from_unknown(conversation, clock):
    asked = {"artifact_id": (await answered(conversation, orders())).artifact_id, "query": "A00011"}
    assert await conversation.search_artifact("other", "A00011") is None
    assert "unknown" in await conversation.run_artifact_tool(asked | {"artifact_id": "other"})
    clock.advance(hours=25)
    with pytest.raises(ConversationNotFound, match="expired"):
        await conversation.search_artifact(**asked)
    assert "expired" in await conversation.run_artifact_tool(asked)


async def test_what_a_model_searched_for_reaches_its_next_prompt(local):
    tool = ChatCompletionFunctionTool.model_validate(ARTIFACT_TOOL).function
    await local.append(user("And the one that I mentioned on the phone?"))
    arguments = json.dumps({"artifact_id": (await answered(local, orders())).artifact_id, "query": "A00377"})
    assert set(json.loads(arguments)) <= set(tool.parameters["properties"])
    await answered(local, await local.run_artifact_tool(arguments), tool=tool.name, arguments=arguments)
    prompt = await local.assemble(budget=500)
    assert len(prompt.snapshot.compressed) == 2
    assert "2639.50" in results_in(prompt)[1]


async def test_pages_are_within_the_budget_and_add_up_to_the_original(local, o200k):
    original = "".join(f"{n} 订单😀\r\n" for n in range(200)) + " " * 3000
    asked, pages = {"artifact_id": (await answered(local, original)).artifact_id, "offset": 0, "query": None}, []
    while True:
        answer = await local.run_artifact_tool(asked, budget=200)
        assert len(o200k.encode(answer)) <= 200
        page, _, note = answer.rpartition("\n")
        pages.append(page)
        if not (onward := re.search(r"offset (\d+)", note)):
            break
        asked["offset"] = int(onward[1])
    assert "".join(pages) == original
    assert "past the end" in await local.run_artifact_tool(asked | {"offset": len(original)})


async def test_a_small_original_is_read_as_it_is_and_a_binary_one_described(local):
    text, binary = await answered(local, "tiny"), await answered(local, b"\xff\xfe\x00")
    assert await local.run_artifact_tool({"artifact_id": text.artifact_id}) == "tiny"
    for query in None, "anything":
        assert "3 bytes" in await local.run_artifact_tool({"artifact_id": binary.artifact_id, "query": query})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ('{"artifact_id": "ab', "Invalid JSON"),
        (None, "must be an object"),
        ("{}", "artifact_id: Field required"),
        ({"artifact_id": "a\nb" * 999}, "artifact_id: String should match"),
        ({"artifact_id": "a", "offset": -1}, "offset"),
        ({"artifact_id": "a", "query": "\ud800"}, "query"),
    ],
)
async def test_a_models_mistake_is_answered_in_words(local, arguments, cause):
    assert cause in await local.run_artifact_tool(arguments)

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables.history import RunnableWithMessageHistory

from ctxwire import InvalidInput, blocking
from ctxwire.integrations.langchain import ChatMessageHistory
from ctxwire.testing import temporary_store
from tests.support.chat import assert_valid, calling, result, user

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainDeprecationWarning")

MESSAGES = [
    SystemMessage("Be brief."),
    HumanMessage([{"type": "text", "text": "这个？"}, {"type": "image_url", "image_url": {"url": "data:,"}}], id="h1"),
    AIMessage("", tool_calls=[{"id": "a", "name": "look_up", "args": {"n": 2**70}}], response_metadata={"model": "m"}),
    ToolMessage("failed " * 300, tool_call_id="a", status="error", artifact={"rows": [1]}),
    ChatMessage("Objection.", role="critic"),
    HumanMessage([{"text": "A part with no type."}]),
    AIMessageChunk("Sorry.", usage_metadata={"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}),
]


async def test_messages_come_back_whole_and_other_services_see_a_valid_chat(conversation):
    history = ChatMessageHistory(conversation)
    await history.aadd_messages(MESSAGES)
    assert await history.aget_messages() == MESSAGES
    prompt = await conversation.assemble(budget=4000)
    assert_valid(prompt.messages)
    assert [message["role"] for message in prompt.messages] == ["system", "user", "assistant", "tool", "assistant"]
    await history.aclear()
    assert (await history.aget_messages(), await conversation.messages()) == ([], [])


def test_a_blocking_chain_goes_on_from_what_other_services_wrote():
    with blocking(temporary_store()) as opened:
        conversation = opened.conversation("c1", user_id="alice")
        conversation.append(user("go"), calling("a"), result("a", "done"))
        history = ChatMessageHistory(conversation)
        RunnableWithMessageHistory(FakeListChatModel(responses=["Yes."]), lambda: history).invoke("Done?")
        assert [message.content for message in history.messages] == ["go", "", "done", "Done?", "Yes."]
        assert history.messages[1].tool_calls[0]["name"] == "look_up"
        history.clear()
        assert history.messages == []


async def test_it_takes_what_langchain_takes_and_no_other_writer_can_break_it():
    async with temporary_store() as store:
        history = ChatMessageHistory(conversation := store.conversation("c1", user_id="alice"))
        await history.aadd_messages([user("a"), ("ai", "b")])
        await conversation.append(result("x", "c") | {"status": "ok"}, metadata={"langchain": "1.9"})
        await conversation.append({"role": "function", "content": "d"}, metadata={"langchain": {"run": 1}})
        assert [message.content for message in await history.aget_messages()] == list("abcd")
        with pytest.raises(InvalidInput, match="ToolMessage"):
            await history.aadd_messages([ToolMessage("e", tool_call_id="x", artifact=object())])

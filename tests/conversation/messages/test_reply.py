import asyncio

import anyio
import pytest
from openai.types.chat import ChatCompletionChunk

from ctxwire import InvalidInput
from tests.support.chat import assistant, calling, contents


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "x", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


async def streamed(conversation, *chunks, then=None, **options):
    async with conversation.reply(**options) as reply:
        for piece in chunks:
            reply.add(piece)
        if then:
            await then()


async def fail():
    raise ConnectionError


async def test_text_chunks_become_one_message(conversation):
    await streamed(conversation, "Hel", "", "lo", metadata={"documents": ["d"]})
    [message] = await conversation.messages()
    assert (message.to_openai(), message.metadata) == (assistant("Hello"), {"documents": ["d"]})


@pytest.mark.parametrize("form", [dict, ChatCompletionChunk.model_validate])
async def test_provider_chunks_are_merged_with_their_calls_and_usage(conversation, form):
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
    starts = [{"index": n, **call} for n, call in enumerate(calling("a", "b", arguments="")["tool_calls"])]
    chunks = [
        chunk(role="assistant", content=None, reasoning_content="let me "),
        chunk(role="assistant", reasoning_content="see", tool_calls=starts),
        *(chunk(tool_calls=[{"index": n, "function": {"arguments": part}}]) for part in "{}" for n in (1, 0)),
        chunk("tool_calls"),
        {**chunk(), "choices": [], "usage": usage},
    ]
    await streamed(conversation, *map(form, chunks))
    [message] = await conversation.messages()
    assert message.to_openai() == {**calling("a", "b"), "reasoning_content": "let me see"}
    assert message.metadata == {"finish_reason": "tool_calls", "usage": usage, "model": "m"}


async def test_a_stream_that_just_stops_is_incomplete(conversation):
    await streamed(conversation, chunk(content="half"))
    assert (await conversation.messages())[0].metadata == {"incomplete": True, "model": "m"}


async def test_an_error_keeps_what_arrived_and_leaves_the_key_for_the_retry(conversation):
    for chunks in ([], ["half"]):
        with pytest.raises(ConnectionError):
            await streamed(conversation, *chunks, then=fail, key="k")
    for _ in range(2):
        await streamed(conversation, "whole", key="k")
    stored = [(message.content, message.metadata) for message in await conversation.messages()]
    assert stored == [("half", {"incomplete": True}), ("whole", {})]


@pytest.mark.parametrize("library", ["asyncio", "anyio"])
async def test_a_cancelled_reply_is_stored_before_its_turn_ends(conversation, rival, library):
    async def answer(expire):
        async def hang():
            expire()
            await asyncio.Event().wait()

        async with conversation.turn():
            await streamed(conversation, "half", then=hang)

    async def answer_in_time():
        if library == "asyncio":
            async with asyncio.timeout(None) as timeout:
                await answer(lambda: timeout.reschedule(0))
        else:
            with anyio.fail_after(None) as scope:
                await answer(lambda: setattr(scope, "deadline", 0))

    await conversation.version()
    with pytest.raises(TimeoutError):
        await answer_in_time()
    async with rival.turn():
        assert [message.metadata for message in await rival.messages()] == [{"incomplete": True}]


async def test_a_reply_under_a_lost_turn_is_not_stored(conversation, rival):
    async with conversation.turn(), rival.turn(take_over=True):
        # A take-over is a stop, so the block ends with no error.
        await streamed(conversation, "stale")
    assert await contents(conversation) == []


async def test_a_chunk_that_would_be_lost_is_refused(conversation):
    async with conversation.reply() as reply:
        for wrong in (
            {"choices": ["x"]},
            {"choices": [{"message": assistant("whole")}]},
            b"bytes",
            None,
            {"type": "content_block_delta"},
            "\ud83d",
        ):
            with pytest.raises(InvalidInput, match="chunk"):
                reply.add(wrong)
    with pytest.raises(InvalidInput, match="stored already"):
        reply.add("late")


@pytest.mark.parametrize("index", [{}, {"index": 0}, {"index": None}])
async def test_calls_that_only_their_ids_tell_apart_are_kept_apart_and_can_be_answered(conversation, index):
    async with conversation.reply() as reply:
        for call in calling("a", "b", arguments="{")["tool_calls"]:
            reply.add(chunk(tool_calls=[call | index]))
            reply.add(chunk(tool_calls=[{"function": {"arguments": "}"}} | index]))
        reply.add(chunk("tool_calls"))
    assert (await conversation.messages())[0].to_openai() == calling("a", "b")
    await conversation.add_tool_result(reply.stored.tool_calls[1], "done")
    assert [bool(call.result) for call in await conversation.tool_calls()] == [False, True]


async def test_content_that_changes_between_parts_and_text_is_all_kept(conversation):
    thought = {"type": "thinking", "thinking": "hm"}
    await streamed(conversation, *(chunk(content=piece) for piece in ("So", [thought], "ye", "s")), chunk("stop"))
    assert await contents(conversation) == [[{"type": "text", "text": "So"}, thought, {"type": "text", "text": "yes"}]]


async def test_a_stream_with_no_chunk_stores_nothing_and_leaves_the_key(conversation):
    await streamed(conversation, key="k")
    await streamed(conversation, "whole", key="k")
    assert await contents(conversation) == ["whole"]


async def test_a_call_that_the_token_limit_cut_off_is_incomplete(conversation):
    await streamed(conversation, chunk("length", tool_calls=calling("a", arguments='{"ci')["tool_calls"]))
    assert (await conversation.messages())[0].metadata["incomplete"]


async def test_an_answer_that_the_model_gave_up_is_incomplete(conversation):
    await streamed(conversation, chunk("abort", content="The total is"))
    assert (await conversation.messages())[0].metadata["incomplete"]


async def test_a_failure_to_store_does_not_hide_why_the_stream_broke(conversation, rival, caplog):
    async with conversation.turn(), rival.turn(take_over=True):
        with pytest.raises(ConnectionError):
            await streamed(conversation, "half", then=fail)
    assert "Could not store" in caplog.text

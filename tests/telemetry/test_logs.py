import io
import logging
import shlex

import pytest

from ctxwire import ContextLogFilter, Window, current_conversation, use_token
from ctxwire.testing import temporary_store
from tests.support.chat import alice, dropped, user
from tests.telemetry.support import BUDGET, long_ago


@pytest.fixture(autouse=True)
def prompts_are_logged(caplog):
    caplog.set_level(logging.INFO, "ctxwire.prompts")


async def test_a_prompt_is_one_line_with_its_figures_in_the_message_and_on_the_record(store, keyring, caplog):
    with use_token(token := keyring.mint("c1", user_id="alice"), store=store):
        await long_ago(current_conversation())
        prompt = await current_conversation().assemble(budget=BUDGET, system="Be brief.")

    [record] = caplog.records
    event, *pairs = shlex.split(record.getMessage())
    written = dict(pair.split("=") for pair in pairs)
    assert (record.name, record.levelname, event) == ("ctxwire.prompts", "INFO", "prompt")
    assert written == {name: str(getattr(record, name)).lower() for name in written}
    assert (record.conversation_id, record.request_id, record.trace_id) == ("c1", token.request_id, token.trace_id)
    assert (record.snapshot_id, record.tokens, record.truncated) == (prompt.snapshot.id, prompt.tokens, True)
    assert {part: getattr(record, f"{part}_tokens") for part in prompt.snapshot.tokens} == prompt.snapshot.tokens
    assert record.dropped_messages + record.summarised_messages == dropped(prompt)
    assert record.kept_messages + record.recalled_messages == 43 - dropped(prompt)
    assert record.recalled_messages > 0


async def test_a_name_cannot_break_the_line_nor_a_record_factory_the_prompt(caplog):
    usual = logging.getLogRecordFactory()

    def versioned(*arguments):
        record = usual(*arguments)
        record.version = "the application's"
        return record

    logging.setLogRecordFactory(versioned)
    try:
        async with temporary_store(policies={'a "b"\nc': Window()}) as store:
            await alice(store).append(user("Hi"))
            await alice(store).assemble(budget=100)
    finally:
        logging.setLogRecordFactory(usual)
    assert r' version=1 policy="a \"b\"\nc" ' in caplog.messages[0]


def test_the_filter_adds_the_ids_of_the_request_and_keeps_those_that_were_given(keyring, provider):
    logger, handler = logging.Logger("app"), logging.StreamHandler(stream := io.StringIO())
    handler.addFilter(ContextLogFilter())
    handler.setFormatter(logging.Formatter("%(request_id)s %(conversation_id)s %(trace_id)s"))
    logger.addHandler(handler)
    with use_token(token := keyring.mint("c1", user_id="alice", request_id="r1")):
        logger.info("in a request")
        logger.info("of another", extra={"conversation_id": "c2"})
    logger.info("outside")
    with provider.get_tracer("job").start_as_current_span("job") as span:
        logger.info("under a span")
    assert stream.getvalue().splitlines() == [
        f"r1 c1 {token.trace_id}",
        f"r1 c2 {token.trace_id}",
        "- - -",
        f"- - {span.get_span_context().trace_id:032x}",
    ]

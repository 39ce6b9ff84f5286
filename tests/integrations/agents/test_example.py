import json
import runpy
import textwrap

import pytest

from ctxwire import current_conversation, use_token
from ctxwire.testing import temporary_store
from tests.test_docs import ROOT, programs

# The SDKs warn of a model as the day of its retirement comes near.
pytestmark = pytest.mark.filterwarnings("ignore:.*[Mm]odel .* is deprecated")


async def test_three_frameworks_take_turns_each_within_its_budget(provider, capsys, o200k):
    provider.script = [{"text": None, "calls": [("call_a", "list_orders", "{}")]}]
    await runpy.run_path(str(ROOT / "examples/agent_frameworks.py"))["main"]()

    printed = capsys.readouterr().out.splitlines()
    assert printed[:4] == ["A2", "A3", "A4", "A5"]
    budgets = [int(line.split()[2]) for line in printed[4:]]
    assert budgets == [4000, 4000, 2000, 1000, 4000]
    prompts = [request.get("input") or request["messages"] for request in provider.requests]
    for prompt, budget in zip(prompts, budgets, strict=True):
        assert len(o200k.encode("\n".join(texts_in(prompt)))) <= budget

    # Each has what the others were told or found.
    assert "5439.50" in json.dumps(prompts[2])
    assert all(answer in json.dumps(prompts[3]) for answer in ("A2", "A3"))
    assert "A4" in json.dumps(prompts[4])


@pytest.mark.parametrize(
    "program", programs(ROOT / "docs/agents.md"), ids=["sdk", "langchain", "langgraph", "pydantic"]
)
async def test_the_manuals_lines_work(program, provider, keyring):
    exec(f"async def snippet(text):\n{textwrap.indent(program, '    ')}", made := {})
    async with temporary_store() as store:
        with use_token(keyring.mint("c1", user_id="alice"), store=store):
            await made["snippet"]("Hello")
            assert [message.text for message in await current_conversation().messages()] == ["Hello", "A1"]
            assert len(await current_conversation().snapshots()) == 1


def texts_in(value):
    if isinstance(value, str):
        return [value]
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [text for member in members for text in texts_in(member)]

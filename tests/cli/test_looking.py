"""`ctxwire show` and `ctxwire replay`, and how the command reports errors and progress."""

import asyncio
import io
import json
import shlex
import socket
import sys

import pytest

from ctxwire import KeepRatio, Plan, Redactor, Store, Window
from ctxwire.cli import main
from ctxwire.cli.stores import open_for_looking
from ctxwire.cli.terminal import say
from tests.inspector.support import FORGOTTEN, HOSTILE, TRACE, strange_answer
from tests.support.chat import alice, orders, small_talk, user


@pytest.fixture
def urls(redis_url, sqlite_url, monkeypatch):
    monkeypatch.setenv("CTXWIRE_STORE", redis_url)
    monkeypatch.setenv("CTXWIRE_ARCHIVE", sqlite_url)
    return {"url": redis_url, "archive": sqlite_url}


@pytest.fixture
def ctxwire(monkeypatch, capsys):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["ctxwire", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert (ended.value.code or 0) == status, printed.err
        return printed

    return lambda *arguments, **options: asyncio.to_thread(run, *arguments, **options)


@pytest.fixture
async def prompt(open_store, keyring):
    return await strange_answer(open_store, keyring)


async def test_show_prints_who_wrote_what_and_each_call(ctxwire, prompt):
    lines = [
        line.split()
        for line in (await ctxwire("show", "--conversation", "c1")).out.splitlines()
        if "summary" not in line
    ]
    assert [line[2:4] for line in lines[-5:-2]] == [["dialogue", "user"], ["dialogue", "assistant"], ["orders", "tool"]]
    assert (lines[-2][1:4], lines[-2][-1]) == (["inference", "model", "call"], "request-7")
    assert lines[-3][4:6] == ["look_up", "(c):"]
    assert " ".join(lines[2]).startswith("No model call is on record for the answers up to version")
    assert "A00499" in (await ctxwire("show", "--conversation", "c1", "--user", "alice", "--last", 3, "--full")).out

    shown = json.loads((await ctxwire("show", "--conversation", "c1", "--json")).out)
    assert [entry["version"] for entry in shown["entries"]] == list(range(1, shown["version"] + 1))
    assert json.loads(shown["entries"][prompt.snapshot.version - 1]["message"]["content"]) == orders()
    assert shown["calls"] == [prompt.snapshot.to_dict() | {"service": "inference"}]


async def test_show_lists_and_asks_which_of_two_is_meant(ctxwire, store, clock):
    for name in "alice", "bob smith":
        clock.advance(seconds=1)
        await store.conversation("c1", user_id=name, app_id="shop").append(user(f"I am {name}"))
    listed = json.loads((await ctxwire("show", "--json")).out)["conversations"]
    assert [one["user_id"] for one in listed] == ["bob smith", "alice"]
    assert "--conversation c1 --tenant default --user alice --app shop" in (await ctxwire("show")).out
    assert "--user 'bob smith' --app shop" in (await ctxwire("show", "--conversation", "c1", status=1)).err
    assert "I am alice" in (await ctxwire("show", "--conversation", "c1", "--user", "alice")).out


@pytest.mark.parametrize("has_moved", [False, True])
async def test_a_routed_tenants_conversation_is_found_once(ctxwire, sqlite_url, monkeypatch, has_moved):
    routed = Store.from_url(sqlite_url, tenants={"acme": {"url": f"{sqlite_url}.acme" if has_moved else sqlite_url}})
    for store, text in (Store.from_url(sqlite_url), "Before the route."), (routed, "After the route."):
        async with store:
            await store.conversation("c1", user_id="alice", tenant_id="acme").append(user(text))
    monkeypatch.setattr(sys, "own_store", routed, raising=False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert "After the route." in (await ctxwire("show", "--conversation", "c1", "--store", "sys:own_store")).out


async def test_replay_finds_a_prompt_by_request_snapshot_or_version(ctxwire, prompt, conversation):
    await conversation.assemble(budget=5000)
    version = prompt.snapshot.version
    by_id = [
        ["--request", "request-7"],
        ["--request", TRACE],
        ["--conversation", "c1", "--request", prompt.snapshot.id],
    ]
    for arguments in *by_id, ["--conversation", "c1", "--version", version]:
        replayed = json.loads((await ctxwire("replay", *arguments, "--json")).out)
        assert (replayed["messages"], replayed["tokens"], replayed["recorded"]) == (
            prompt.messages,
            prompt.tokens,
            True,
        )
    printed = (await ctxwire("replay", "--request", "request-7")).out
    assert "not valued enough" in printed
    assert "system\n│ Be brief.\n" in printed
    assert "tool\n│ [tool_call_id: c]\n" in printed
    for_anthropic = json.loads((await ctxwire("replay", "--request", TRACE, "--format", "anthropic", "--json")).out)
    assert {name: for_anthropic[name] for name in ("system", "messages")} == prompt.to_anthropic()

    anew = json.loads((await ctxwire("replay", "--conversation", "c1", "--version", 2, "--budget", 99, "--json")).out)
    assert (anew["messages"], anew["recorded"]) == (small_talk(1), False)


async def test_replay_shows_what_another_budget_or_policy_changes(ctxwire, prompt):
    lines = (await ctxwire("replay", "--conversation", "c1", "--budget", 30_000)).out.splitlines()
    assert f"+user      │ {FORGOTTEN}" in lines
    assert ["21", "low", "value", "→", "window"] in [line.split()[:5] for line in lines]
    assert "The prompts are the same." in (await ctxwire("replay", "--conversation", "c1", "--policy", "recall")).out

    compared = json.loads(
        (await ctxwire("replay", "--conversation", "c1", "--policy", "window", "--budget", 30_000, "--json")).out
    )
    assert {"version": 21, "was": "low value", "now": "window"} in compared["changes"]
    other = compared["other"]["snapshot"]
    assert (compared["messages"], other["policy"], other["tokens"]["reserve"]) == (prompt.messages, "Window", 100)


async def test_the_applications_own_store_brings_its_policies(ctxwire, urls, tmp_path, monkeypatch):
    async with Store.from_url(**urls, policies={"terse": Window(), "trial": Plan(weight=0)}) as store:
        await alice(store).append(user(FORGOTTEN), *small_talk(20), user("Who breeds llamas?"))
        await alice(store).assemble(budget=300)
    assert "--store module:name" in (await ctxwire("replay", "--conversation", "c1", "--budget", 400, status=1)).err
    source = f"from ctxwire import *\nstore = Store.from_url(**{urls}, policies={{'trial': Plan()}})"
    (tmp_path / "own_application.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert (
        f"<@user>{FORGOTTEN}"
        in (
            await ctxwire("replay", "--conversation", "c1", "--policy", "trial", "--store", "own_application:store")
        ).out
    )


async def test_the_applications_own_store_sweeps_nothing(urls, monkeypatch):
    own = Store.from_url(**urls, retention=0)
    monkeypatch.setattr(sys, "own_store", own, raising=False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    async with open_for_looking("sys:own_store", None):
        assert not own._tenants.tiers[0].archiver.chores


async def test_replay_says_when_it_cannot_be_faithful(ctxwire, conversation, open_store):
    await conversation.append(*small_talk(40), user("Which number?"))
    for policy, is_doubted in (None, False), (KeepRatio(0.01), True):
        await conversation.assemble(budget=600, policy=policy)
        assert (
            "gives another prompt" in (await ctxwire("replay", "--conversation", "c1", "--budget", 700)).err
        ) == is_doubted
    async with open_store(redactor=Redactor()) as store:
        await alice(store).assemble(budget=600, system="Write to ann@example.com.")
    assert "redacted for the record" in (await ctxwire("replay", "--conversation", "c1")).err


async def test_an_agents_item_is_rewound_with_its_messages(ctxwire, conversation):
    from ctxwire.integrations.openai_agents import AgentsSession

    await (session := AgentsSession(conversation)).add_items([{"type": "item_reference", "id": "r"}])
    await session.clear_session()
    assert "item        (rewound)" in (await ctxwire("show", "--conversation", "c1")).out


def test_what_the_terminal_cannot_encode_is_spelled_out(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    say("é好")
    assert written.getvalue() == b"\xe9\\u597d\n"


@pytest.mark.parametrize("command", ["inspect --listen", "archive --metrics-listen", "serve --listen"])
async def test_a_port_in_use_is_one_line_and_no_link(ctxwire, conversation, store, command):
    await conversation.append(user("a"))
    await store.flush()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        printed = await ctxwire(*command.split(), f"127.0.0.1:{taken.getsockname()[1]}", status=1)
    [line] = (printed.out + printed.err).splitlines()
    assert line.endswith(f"in use. Give {command.split()[1]} another address.")


async def test_stored_text_cannot_act_on_the_terminal(ctxwire, open_store):
    text = f"{HOSTILE}\r\a\nforged line"
    async with open_store(service=text) as store:
        await store.conversation("c1", user_id=text).append(user(text), *small_talk(20))
        await store.conversation("c1", user_id=text).assemble(budget=2000)
    commands = ["show", "show --full", "replay", "replay --budget 100", "show --json"]
    for arguments in "show", *(f"{command} --conversation c1" for command in commands):
        printed = (await ctxwire(*arguments.split())).out
        assert "\\u001b[2J\\u009b\\u202e[red]" in printed
        assert not set("\x1b\x9b\u202e\r\a") & set(printed)
        assert "\nforged" not in printed
    assert json.loads(printed)["entries"][0]["message"] == user(text)


@pytest.mark.parametrize(
    ("arguments", "status", "advice"),
    [
        ("show --conversation missing", 1, "`ctxwire show` lists them"),
        ("show --conversation c1 --last none", 2, "See `ctxwire show --help`"),
        ("shw", 2, "See `ctxwire --help`"),
        ("show --store nowhere:store", 1, "Could not load the store"),
        ("show --store localhost:6379", 1, "starts with redis://"),
        ("replay", 1, "--request ID"),
        ("replay --request other", 1, "`ctxwire show --conversation ID` lists"),
        ("replay --conversation c1 --version 7", 1, "of the versions 1;"),
        ("replay --conversation c1 --policy best", 1, "Choose one of default, Recall, Window"),
        ("replay --conversation c1 --budget 1", 1, "needs a budget of"),
        ("inspect --listen 8082", 1, "host:port"),
    ],
)
async def test_an_error_is_one_line_that_says_what_to_do(ctxwire, conversation, arguments, status, advice):
    await conversation.append(user("a"))
    await conversation.assemble(budget=100)
    [line] = (await ctxwire(*arguments.split(), status=status)).err.splitlines()
    assert advice in line


async def test_a_fault_of_ours_has_a_traceback_only_on_request(ctxwire, monkeypatch):
    monkeypatch.setattr("ctxwire.cli.generate_keys", lambda *_: 1 / 0)
    [line] = (await ctxwire("keygen", status=1)).err.splitlines()
    assert "CTXWIRE_DEBUG=1" in line
    monkeypatch.setenv("CTXWIRE_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        await ctxwire("keygen")


async def test_long_work_has_a_progress_bar_on_a_terminal_only(ctxwire, conversation, tmp_path, monkeypatch):
    await conversation.append(*small_talk(3))
    assert (await ctxwire("show", "--conversation", "c1")).err == ""
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "6/6" in (await ctxwire("show", "--conversation", "c1")).err
    exported = await ctxwire("export")
    assert "Exporting" in exported.err
    (file := tmp_path / "saved.jsonl").write_text(exported.out)
    assert "{0}/{0}".format(file.stat().st_size) in (await ctxwire("import", file)).err


@pytest.mark.parametrize(
    ("command", "doing"),
    [
        ("show", "Listing"),
        ("replay --conversation c1 --user alice", "Replaying"),
        ("replay --conversation c1 --user alice --budget 200", "Assembling"),
        ("erase --user alice --all", "Erasing"),
        ("archive --once", "Archiving"),
        ("reindex", "Listing"),
        ("dead-letters --retry", "Queueing"),
        ("compress notes.txt --budget 50", "Compressing"),
    ],
)
async def test_a_command_that_can_take_long_says_what_it_is_doing(
    ctxwire, conversation, tmp_path, monkeypatch, command, doing
):
    await conversation.append(user("a"))
    await conversation.assemble(budget=100)
    (tmp_path / "notes.txt").write_text("A note.")
    monkeypatch.chdir(tmp_path)
    assert doing not in (await ctxwire(*command.split())).err
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    printed = await ctxwire(*command.split())
    assert doing in printed.err
    assert doing not in printed.out


@pytest.mark.parametrize("conversation_id", ["c1", "--all"])
async def test_a_line_of_the_list_names_that_conversation_alone_in_every_command(ctxwire, store, conversation_id):
    others = [
        alice(store, "other", app_id="shop", scenario_id="help"),
        alice(store, conversation_id, app_id="bank", scenario_id="help"),
        alice(store, conversation_id, app_id="shop"),
    ]
    for other in others:
        await other.append(user("Another."))
    meant = alice(store, conversation_id, app_id="shop", scenario_id="returns")
    await meant.append(user("This one."))
    await meant.assemble(budget=100)

    [line] = (await ctxwire("show", "--scenario", "returns")).out.splitlines()
    options = shlex.split(line[line.index("--conversation") :])
    for command in "show", "replay", "export":
        printed = (await ctxwire(command, *options)).out
        assert "This one." in printed
        assert "Another." not in printed
    await ctxwire("erase", *options)
    assert [await each.version() for each in (meant, *others)] == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--user alice c1", 2),
        ("--user alice --all c1", 2),
        ("--user alice --conversation", 2),
        ("--conversation c1", 2),
        ("--user alice --conversation ''", 1),
        ("--user alice --conversation '' --all", 1),
        ("--user alice --conversation c1 --all", 1),
        ("--user '' --all", 1),
        ("--user alice --tenant '' --all", 1),
    ],
)
async def test_an_erasure_that_is_named_wrongly_erases_nothing(ctxwire, conversation, arguments, status):
    await conversation.append(user("a"))
    await ctxwire("erase", *shlex.split(arguments), status=status)
    assert await conversation.version() == 1

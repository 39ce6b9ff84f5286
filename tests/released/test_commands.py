"""The command line, as the docs of release 0.1.0 show it. Each change since is marked "Upgrade"."""

import json
import shlex
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

from ctxwire import Keyring, Store, blocking, use_token
from ctxwire.cli import app
from tests.support.chat import orders, small_talk, user


def ctxwire(line, status=0):
    done = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stdout


def test_an_operator_looks_at_a_conversation_and_moves_it(redis_url, sqlite_url, keyring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CTXWIRE_STORE", redis_url)
    with blocking(Store.from_env(timeout=30)) as store, use_token(keyring.mint("c1", user_id="u", request_id="r1")):
        conversation = store.conversation("c1", user_id="alice", tenant_id="acme", app_id="shop", scenario_id="help")
        conversation.append(user("My locker is 8421."), *small_talk(20), user("Which is my locker?"))
        prompt = conversation.assemble(budget=400)

    whose = "--user alice --tenant acme --app shop --scenario help"
    assert "c1" in ctxwire("show")
    # Upgrade: --conversation before the id, in show and in replay.
    assert "Which is my locker?" in ctxwire(f"show --conversation c1 {whose} --last 20 --full")
    assert len(json.loads(ctxwire("show --conversation c1 --json"))["calls"]) == 1
    assert json.loads(ctxwire("replay --request r1 --json"))["messages"] == prompt.messages
    version = prompt.snapshot.version
    compared = ctxwire(f"replay --conversation c1 {whose} --version {version} --policy window --budget 300 --json")
    assert json.loads(compared)["changes"]
    # The tests' Redis keeps nothing on disk, which is a problem to the doctor.
    assert "appendonly" in ctxwire(f"doctor --store {redis_url} --replicas 0", status=1)
    assert ctxwire(f"dead-letters --store {redis_url}") == ""

    Path("alice.jsonl").write_text(ctxwire("export --user alice --tenant acme --conversation c1"))
    assert ctxwire(f"erase {whose} --conversation c1").startswith("Erased 1 ")
    # Upgrade: --ttl 86400, to go on deleting after a day.
    assert ctxwire("import alice.jsonl --redact --ttl 86400").startswith("Imported 1 ")
    assert ctxwire(f"archive --archive {sqlite_url} --retention 30 --once --review").startswith("All is archived.")
    assert ctxwire(f"erase --archive {sqlite_url} --user alice --tenant acme --all").startswith("Erased 1 ")


def test_keys_compression_and_the_check_of_a_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "ctxwire" in ctxwire("--version")

    signing, verifying = ctxwire("keygen --algorithm ed25519 --id k2").splitlines()
    monkeypatch.setenv("CTXWIRE_KEYS", signing)
    token = Keyring.from_env().mint("c1", user_id="alice")
    monkeypatch.setenv("CTXWIRE_KEYS", verifying)
    assert Keyring.from_env().verify(*token.headers.values()).user_id == "alice"

    monkeypatch.setenv("CTXWIRE_KEYS", ctxwire("keygen").strip())
    Path("gateway.toml").write_text(
        'auth.api_keys = [{ key = "alices-key", user_id = "alice" }]\n'
        'routes = [{ prefix = "/orders", upstream = "http://127.0.0.1:8001" }]\n'
    )
    ctxwire("gateway --config gateway.toml --check")

    Path("sales.json").write_text(json.dumps(orders()))
    assert "2660.50" in ctxwire('compress sales.json --budget 200 --query "What did A00380 cost?"')


@pytest.mark.parametrize(
    "line",
    [
        "serve --store URL --archive URL --listen 127.0.0.1:8081 --grpc-listen 127.0.0.1:50051 --audience orders",
        "serve --store URL --redact --write-through --replicas 1 --ttl 86400 --log-prompts",
        "worker --store URL --archive URL --audience orders --reclaim-after 30 --metrics-listen 127.0.0.1:9000",
        "worker --store URL --redact --write-through --replicas 1 --ttl 86400",
        "archive --store URL --archive URL --retention module:function --metrics-listen 127.0.0.1:9000",
        "dead-letters --store URL --retry ID",
        "dead-letters --store URL --discard ID",
        "inspect --store myapp.main:store --archive URL --listen 127.0.0.1:8082",
        "gateway --config FILE --verbose",
        "compress FILE --budget 200 --content-type application/json --model gpt-4o",
        "demo --check --replay FILE --store URL",
        "demo --chat --model-url URL --model NAME",
    ],
)
def test_the_other_documented_flags_are_still_taken(line):
    """These are only parsed, since most need a process of their own."""
    name, *arguments = shlex.split(line.replace("FILE", shlex.quote(__file__)))
    command = typer.main.get_command(app).commands[name]
    with command.make_context(name, arguments) as parsed:
        assert parsed.args == []

import subprocess

import openai
import pytest
from typer.testing import CliRunner

from ctxwire.cli import app
from tests.proxy.support import gateway_command, running
from tests.proxy.test_config import KEY, MODEL
from tests.support.chat import user
from tests.support.servers import PATIENCE, accepts_connections, free_port, wait_until


def test_workers_share_a_conversation_and_a_shutdown_lets_a_stream_finish(tmp_path, model, redis_url):
    path, port = tmp_path / "gateway.toml", free_port()
    top = f'listen = "127.0.0.1:{port}"\nworkers = 2\nstore = "{redis_url}"\n'
    path.write_text(top + KEY + MODEL.replace("http://127.0.0.1:1", model.url))
    headers = {"X-Conversation-Id": "c", "Connection": "close"}
    with (
        running(gateway_command(path), port) as process,
        openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="alice-key", default_headers=headers) as sdk,
    ):
        for _ in range(6):
            sdk.chat.completions.create(model="m", messages=[user("hi")])
        model.script = ["stall"]
        chunks = sdk.chat.completions.create(model="m", messages=[user("hi")], stream=True)
        assert len(model.prompt) == 13
        process.terminate()
        wait_until(lambda: not accepts_connections(port))
        assert process.poll() is None
        model.go_on.set()
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "答\u20287"
        assert process.wait(PATIENCE) == 0


def test_a_wrong_config_is_one_line(tmp_path):
    (path := tmp_path / "gateway.toml").write_text(f'workers = 2\nstore = "sqlite://"\n{MODEL}')
    done = subprocess.run([*gateway_command(path), "--check"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith(f"ctxwire: {path}: Several workers cannot share a store in memory.")


@pytest.mark.parametrize(("line", "is_ignored"), [("", True), ('archive_env = "CTXWIRE_ARCHIVE"', False)])
def test_an_archive_that_the_config_does_not_name_is_pointed_out(tmp_path, monkeypatch, sqlite_url, line, is_ignored):
    monkeypatch.setenv("CTXWIRE_ARCHIVE", sqlite_url)
    monkeypatch.setenv("ALICE_KEY", "alice-key")
    (path := tmp_path / "gateway.toml").write_text(f'[store]\nurl = "redis://127.0.0.1:1"\n{line}\n{KEY}{MODEL}')
    done = CliRunner().invoke(app, ["gateway", "--config", str(path), "--check"], catch_exceptions=False)
    assert ("is valid" in done.output, "CTXWIRE_ARCHIVE is ignored" in done.output) == (True, is_ignored)

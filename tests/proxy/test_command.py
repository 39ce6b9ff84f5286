import subprocess
from unittest.mock import Mock

import openai
import pytest

from ctxwire import InvalidConfig, Store, create_gateway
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


@pytest.mark.parametrize(
    ("line", "store", "is_valid"),
    [
        ("", "", False),
        ("", "redis://127.0.0.1:2", False),
        ("", "redis://127.0.0.1:1/0", True),
        ('archive_env = "CTXWIRE_ARCHIVE"', "", True),
    ],
)
def test_the_gateway_does_not_start_without_an_archive_that_may_be_its_stores(
    tmp_path, monkeypatch, sqlite_url, line, store, is_valid
):
    monkeypatch.setenv("CTXWIRE_STORE", store)
    monkeypatch.setenv("CTXWIRE_ARCHIVE", sqlite_url)
    monkeypatch.setenv("ALICE_KEY", "alice-key")
    (path := tmp_path / "gateway.toml").write_text(f'[store]\nurl = "redis://127.0.0.1:1"\n{line}\n{KEY}{MODEL}')
    opened = Mock(wraps=Store.from_url)
    monkeypatch.setattr(Store, "from_url", opened)
    if is_valid:
        create_gateway(path)
        assert opened.call_args.kwargs["archive"] == sqlite_url
    else:
        with pytest.raises(InvalidConfig, match="CTXWIRE_ARCHIVE is set"):
            create_gateway(path)

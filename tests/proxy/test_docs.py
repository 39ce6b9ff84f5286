import re

from ctxwire import Keyring, create_gateway, use_token
from tests.proxy.support import KEYRING
from tests.support.servers import serve
from tests.test_docs import ROOT, programs, run


def configs(page):
    return re.findall(r"```toml\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def test_the_chat_pages_config_and_client_work_together(model, redis_url, secret, tmp_path, monkeypatch):
    monkeypatch.setenv("ALICE_KEY", "alices-key")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    monkeypatch.setenv("BACKEND_KEY", "backends-key")
    monkeypatch.setenv("CTXWIRE_KEYS", f"k1:hs256:{secret}")
    config = "".join(configs("docs/chat.md"))
    of_client, of_backend = programs("docs/chat.md")
    # So that a change to the page cannot send this test elsewhere.
    config = re.sub(r'store = ".*"', f'store = "{redis_url}"', re.sub(r"https?://[^/]+", model.url, config))
    (path := tmp_path / "gateway.toml").write_text(config)
    with serve(create_gateway(path)) as url:
        run(re.sub(r"https?://[^/]+", url, of_client))
        backend = run(re.sub(r'https?://[^/"]+', url, of_backend))
        with backend["client"], use_token(Keyring.from_env().mint("c1", user_id="alice")):
            backend["answer"]("Thanks.")
        asked = [message["content"] for message in model.prompt[::2]]
        assert asked == ["My locker is 8421.", "Which is my locker?", "Thanks."]
        of_responses, in_background = programs("docs/responses.md")
        run(re.sub(r"https?://[^/]+", url, f"from openai import OpenAI\n{in_background}"))
        run(re.sub(r"https?://[^/]+", url, of_responses))
    assert ["8421" in str(model.requests[-2]), "17" in str(model.prompt)] == [True, True]


def test_the_gateway_pages_config_is_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("ALICE_KEY", "alices-key")
    (path := tmp_path / "gateway.toml").write_text("".join(configs("docs/gateway.md")))
    assert callable(create_gateway(path, keyring=KEYRING))

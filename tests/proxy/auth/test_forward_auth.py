"""The configs in examples/forward_auth, with the real proxies. Only their ports are changed."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from ctxwire import Identity, create_gateway
from tests.proxy.support import ALICE, KEYRING, gateway, identity_in, running, token_in
from tests.support.servers import free_port, serve, wait_until

EXAMPLES = Path(__file__).parents[3] / "examples" / "forward_auth"
FORGED = {
    "x-ai-context-token": "e30",
    "x-ai-context-signature": "a..b",
    "x-ai-context-turn": "f" * 32,
    "x-ai-context-identity": "a.b.c",
}


def nginx(folder, port):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (main := folder / "main.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} "
        f"http {{ access_log off; {paths} include nginx.conf; }}"
    )
    return [shutil.which("nginx") or "/usr/sbin/nginx", "-e", "stderr", "-p", folder, "-c", main]


def traefik(folder, port):
    if not shutil.which("traefik"):
        pytest.skip("traefik is not on PATH")
    return [
        "traefik",
        *("--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"),
        *(f"--entryPoints.web.address=127.0.0.1:{port}", f"--providers.file.filename={folder}/traefik.yml"),
    ]


@pytest.mark.parametrize(("proxy", "wrong_id", "down"), [(nginx, 400, 503), (traefik, 403, 500)])
def test_an_existing_proxy_has_tokens_minted(proxy, wrong_id, down, service, tmp_path, monkeypatch):
    monkeypatch.setenv("ALICE_KEY", "alice-key")
    command = proxy(tmp_path, port := free_port())
    with ExitStack() as minting:
        url = minting.enter_context(serve(create_gateway(EXAMPLES / "gateway.toml", keyring=KEYRING)))
        for example in EXAMPLES.iterdir():
            text = example.read_text().replace("http://127.0.0.1:8080", url).replace(":8000;", f":{port};")
            (tmp_path / example.name).write_text(text.replace("http://127.0.0.1:8001", service.url))
        with running(command, port), httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=FORGED) as client:
            wait_until(lambda: client.get("/").status_code == 401)
            seen = client.post("/a?b=1", content="body", headers=ALICE | {"x-conversation-id": "c1"}).json()
            token = token_in(seen["headers"])
            assert (token.user_id, token.conversation_id, seen["target"], seen["size"]) == ("alice", "c1", "/a?b=1", 4)
            assert token.trace_id in seen["headers"]["traceparent"]
            assert not {"authorization", "x-ai-context-turn"} & seen["headers"].keys()
            assert "x-ai-context-identity" not in seen["headers"]
            stateless = client.get("/", headers=ALICE).json()["headers"]
            assert FORGED.keys() & stateless.keys() == {"x-ai-context-identity"}
            assert identity_in(stateless) == Identity("alice")
            assert client.get("/", headers=ALICE | {"x-conversation-id": "a b"}).status_code == wrong_id
            minting.close()
            assert client.get("/", headers=ALICE).status_code == down


def test_it_takes_any_method_and_any_path_below_its_prefix_as_envoy_sends_them():
    with gateway({"routes": [{"prefix": "/auth", "forward_auth": True, "app_id": "shop"}]}) as url:
        response = httpx.delete(f"{url}/auth/orders/7", headers=ALICE | {"x-conversation-id": "c1"})
    assert (token_in(response.headers).app_id, response.headers["cache-control"]) == ("shop", "no-store")

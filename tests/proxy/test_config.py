import re

import httpx
import jwt
import pytest

from ctxwire import Identity, InvalidConfig, create_gateway
from tests.proxy.support import ALICE, SECRET, gateway, token_in
from tests.support.servers import serve

KEY = '[[auth.api_keys]]\nkey_env = "ALICE_KEY"\nuser_id = "alice"\n'
ROUTE = '[[routes]]\nprefix = "/a"\nupstream = "http://127.0.0.1:1"\n'
MODEL = '[model]\nbase_url = "http://127.0.0.1:1/v1"\ncontext_window = 8192\n'


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("ALICE_KEY", "alice-key")
    monkeypatch.setenv("CTXWIRE_KEYS", f"k1:hs256:{SECRET}")
    return tmp_path / "gateway.toml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("listen = 8080", 'listen must be host:port, such as "127.0.0.1:8080".'),
        ('listen = "localhost:99999"', "listen must be host:port"),
        ('workers = "2"', "workers must be a whole number"),
        ("listen = localhost", "It is not valid TOML. Invalid value (at line 1, column 10)."),
        (ROUTE + ROUTE.replace("upstream", "upstrem"), "routes[1].upstrem is not a setting. Did you mean upstream?"),
        (ROUTE + "workers = 2", "routes[0].workers is not a setting. It belongs at the top"),
        (ROUTE.replace(":1", ":1/api"), "routes[0].upstream must be scheme://host[:port] with no path"),
        (ROUTE.replace("//", "//me:hunter2@"), "routes[0].upstream must be scheme://host[:port]"),
        (ROUTE.replace("/a", "/a/*"), 'routes[0].prefix must be a plain path, such as "/orders".'),
        (ROUTE + 'public = "false"', "routes[0].public must be true or false"),
        (ROUTE.replace("[[routes]]", "[routes]"), "routes must be a list of tables, each headed [[routes]]."),
        (KEY + ROUTE + ROUTE.replace("/a", "/a/"), "routes[1]: The prefix /a/ is taken"),
        (KEY + '[[routes]]\nprefix = "/a"', "routes[0]: Give either an upstream"),
        (ROUTE, "auth is missing"),
        (KEY, "There is nothing to serve"),
        (KEY + KEY + ROUTE, "auth.api_keys[1] has the same key"),
        (KEY.replace("ALICE", "NO"), "auth.api_keys[0].key_env: the environment variable NO_KEY is not set."),
        (KEY.replace("ALICE_KEY", "sk-hunter2"), "auth.api_keys[0].key_env: the environment variable that it names"),
        (KEY + 'key = "hunter2"', "auth.api_keys[0].key_env cannot stand beside another key."),
        (KEY.replace('user_id = "alice"', "") + ROUTE, "auth.api_keys[0].user_id is missing. It must be text"),
        (ROUTE + '[auth.jwt]\nsecret = "hunter2"', "auth.jwt: secret must be 32 or more"),
        (ROUTE + '[auth.jwt]\npublic_key_file = "no.pem"', "auth.jwt.public_key_file: It cannot be read"),
        (ROUTE + "[auth.jwt]\nissuer = 7", "auth.jwt.issuer must be text in quotes, or a list"),
        (KEY + ROUTE + 'conversation_paths = ["/b/{conversation_id}"]', 'the prefix, as in ["/a/{conversation_id}"]'),
        (KEY + ROUTE + 'conversation_paths = ["/a/{id}"]', "routes[0]: conversation_paths takes a list of paths"),
        (KEY + ROUTE + 'stateless = true\nconversation_paths = ["/a/{conversation_id}"]', "A stateless route has no"),
        ("metrics_listen = 9090", "metrics_listen must be host:port"),
        (KEY + MODEL, "store is missing"),
        (KEY + MODEL.replace("8192", '"8k"'), "model.context_window must be a whole number of tokens"),
        ('store = "sqlite://"\n' + KEY + MODEL + "settings.max_tokens = 8192", "max_tokens must be less than"),
        ('store = "mongo://me:hunter2@db"\n' + KEY + MODEL, "store: "),
        ('allowed_origins = ["https://app.example/"]', "allowed_origins must be a list of origins"),
        ('trusted_proxies = ["proxy"]', "trusted_proxies must be a list of addresses"),
    ],
)
def test_a_wrong_config_names_the_key_and_the_form_and_no_secret(path, text, message):
    path.write_text(text)
    with pytest.raises(InvalidConfig, match=re.escape(message)) as error:
        create_gateway(path)
    assert "hunter2" not in str(error.value)


def test_a_file_from_windows_works_and_a_key_may_be_in_a_file_beside_it(path, service):
    path.with_name("alice.key").write_text("alice-key\r\n", "utf-8-sig")
    text = KEY.replace('key_env = "ALICE_KEY"', 'key_file = "alice.key"').replace('"alice"', '"阿丽"')
    path.write_text(text + ROUTE.replace("http://127.0.0.1:1", service.url), "utf-8-sig", newline="\r\n")
    with serve(create_gateway(path)) as url:
        seen = httpx.get(f"{url}/a", headers=ALICE | {"x-conversation-id": "c"}).json()
    assert token_in(seen["headers"]).user_id == "阿丽"
    path.write_text(text, "utf-16")
    with pytest.raises(InvalidConfig, match="Save it as UTF-8"):
        create_gateway(path)


def test_keys_are_needed_only_if_a_token_can_leave_or_enter(path, monkeypatch):
    monkeypatch.delenv("CTXWIRE_KEYS")
    path.write_text('store = "sqlite://"\n' + KEY + MODEL)
    create_gateway(path)
    for text in KEY + ROUTE, 'store = "sqlite://"\n' + KEY + "service = true\n" + MODEL:
        path.write_text(text)
        with pytest.raises(InvalidConfig, match="CTXWIRE_KEYS is not set"):
            create_gateway(path)


def test_an_application_can_add_its_own_way_to_identify(service):
    def by_cookie(connection):
        return Identity(connection.cookies["who"]) if "who" in connection.cookies else None

    with gateway({"routes": [{"prefix": "/", "upstream": service.url}]}, identify=by_cookie) as url:
        seen = httpx.get(url, headers={"cookie": "who=carol", "x-conversation-id": "c"}).json()
        assert (token_in(seen["headers"]).user_id, httpx.get(url).status_code) == ("carol", 401)


def test_a_jwt_may_have_one_of_several_issuers_and_its_audience_in_another_claim(service):
    settings = {"secret": SECRET, "issuer": ["a", "b"], "audience": "web", "audience_claim": "client_id"}
    with gateway({"auth": {"jwt": settings}, "routes": [{"prefix": "/", "upstream": service.url}]}) as url:
        for client_id, status in ("web", 200), ("other", 401):
            login = jwt.encode({"sub": "alice", "exp": 2**40, "iss": "b", "client_id": client_id}, SECRET)
            assert httpx.get(url, headers={"authorization": f"Bearer {login}"}).status_code == status

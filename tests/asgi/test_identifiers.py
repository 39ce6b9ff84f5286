import asyncio
import base64
import hashlib
import hmac
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from ctxwire import ApiKeys, GatewayMiddleware, Identity, InvalidConfig, JwtAuth, Keyring, current_token
from ctxwire.asgi import login_keys
from tests.support.apps import request, service
from tests.support.servers import eventually, serve

SECRET = "s" * 64
KEYRING = Keyring({"k1": SECRET})
PRIVATE_KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


async def caller(identify, credential):
    """The user, tenant and session that the middleware mints for, or its status."""

    async def whose(request):
        token = current_token()
        return JSONResponse([token.user_id, token.tenant_id, token.session_id])

    app = service(whose, GatewayMiddleware, keyring=KEYRING, identify=identify)
    response = await request(app, {"authorization": f"bearer {credential}".encode(), "x-conversation-id": "c"})
    return response.json() if response.is_success else response.status_code


def login(key=SECRET, algorithm="HS256", kid=None, **claims):
    claims = {"sub": "alice", "exp": time.time() + 60} | claims
    given = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(given, key, algorithm, {"kid": kid} if kid else None)


def pem(algorithm):
    return PRIVATE_KEYS[algorithm].public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


async def test_api_keys():
    keys = ApiKeys({"key": Identity("alice", "acme")})
    assert [await caller(keys, given) for given in ("key", "ke", "", "钥")] == [["alice", "acme", None], 401, 401, 401]


@pytest.mark.parametrize("algorithm", PRIVATE_KEYS)
async def test_a_public_key_verifies_its_own_kind_of_signature_alone(algorithm):
    auth = JwtAuth(public_key=pem(algorithm))
    assert await caller(auth, login(PRIVATE_KEYS[algorithm], algorithm)) == ["alice", "default", None]
    signed = login().rpartition(".")[0]
    proof = hmac.digest(pem(algorithm).encode(), signed.encode(), hashlib.sha256)
    assert await caller(auth, f"{signed}.{base64.urlsafe_b64encode(proof).decode().rstrip('=')}") == 401


async def test_claims_have_names_paths_and_numbers():
    auth = JwtAuth(secret=SECRET, user_claim="https://a.example/id", tenant_claim="org.id", session_claim="sid")
    claims = {"https://a.example/id": 7, "org": {"id": "acme"}, "sid": "s1"}
    assert await caller(auth, login(**claims)) == ["7", "acme", "s1"]
    assert await caller(auth, login(**claims | {"org": "acme"})) == 401


@pytest.mark.parametrize(
    "change",
    [
        {"exp": None},
        {"exp": 1},
        {"exp": "soon"},
        {"nbf": 2**32},
        {"iss": "other"},
        {"iss": None},
        {"aud": "other"},
        {"aud": None},
        {"sub": None},
        {"sub": ["alice"]},
        {"key": "t" * 64},
        {"key": None, "algorithm": "none"},
    ],
    ids=str,
)
async def test_a_wrong_jwt_is_refused(change):
    auth, good = JwtAuth(secret=SECRET, issuer="us", audience="api"), {"iss": "us", "aud": ["api", "web"]}
    assert [await caller(auth, login(**claims)) for claims in (good, good | change)] == [
        ["alice", "default", None],
        401,
    ]


async def test_a_context_token_is_no_login_even_with_the_same_secret():
    token, signature = KEYRING.mint("c", user_id="alice").headers.values()
    assert await caller(JwtAuth(secret=SECRET, user_claim="userId"), signature.replace("..", f".{token}.")) == 401
    assert await caller(JwtAuth(secret=SECRET), "a.b.c") == 401


class Provider:
    def __init__(self):
        self.published, self.fetches = ["RS256"], 0

    async def jwks(self, request):
        self.fetches += 1
        keys = [
            jwt.get_algorithm_by_name(name).to_jwk(PRIVATE_KEYS[name].public_key(), as_dict=True) | {"kid": name}
            for name in self.published
        ]
        return JSONResponse({"keys": keys}, 200 if keys else 500)


@pytest.fixture
def provider():
    provider = Provider()
    with serve(Starlette(routes=[Route("/", provider.jwks)])) as provider.url:
        yield provider


async def is_known(auth, algorithm, kid=None):
    found = await caller(auth, login(PRIVATE_KEYS[algorithm], algorithm, kid or algorithm, aud="api"))
    return found == ["alice", "default", None] or found


async def test_a_jwks_is_fetched_once_for_many_callers_and_made_up_ids(provider):
    auth = JwtAuth(jwks_url=provider.url, audience="api")
    assert await asyncio.gather(*(is_known(auth, "RS256") for _ in range(5))) == [True] * 5
    assert [await is_known(auth, "RS256", kid) for kid in "abc"] == [401] * 3
    assert provider.fetches == 1


async def test_a_new_key_is_found_and_a_withdrawn_one_lapses(provider):
    auth = JwtAuth(jwks_url=provider.url, audience="api", jwks_ttl=0.05)
    assert await is_known(auth, "RS256") is True
    provider.published = ["ES256", "EdDSA"]

    async def has_lapsed():
        return await is_known(auth, "RS256") == 401

    await eventually(has_lapsed)
    assert [await is_known(auth, name) for name in provider.published] == [True, True]


async def test_a_provider_that_is_down_is_a_503_unless_its_keys_are_known(provider, monkeypatch):
    monkeypatch.setattr(login_keys, "_AFTER_FAILURE", 0)
    auth = JwtAuth(jwks_url=provider.url, audience="api", jwks_ttl=0)
    for provider.published, outcome in ([], 503), (["RS256"], True), ([], True):
        assert await is_known(auth, "RS256") == outcome
    # Waits for the fetch that is under way.
    assert await is_known(auth, "RS256", "other") == 401


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "exactly one"),
        ({"secret": "short"}, "32 or more"),
        ({"secret": pem("RS256")}, "belongs in public_key"),
        ({"public_key": "key.pem"}, "BEGIN PUBLIC KEY"),
        ({"jwks_url": "https://login.example"}, "needs an audience"),
        ({"jwks_url": "login.example", "audience": "api"}, "must be a URL"),
        ({"jwks_url": "https://login.example:PORT/", "audience": "api"}, "must be a URL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_settings_are_refused(options, cause):
    with pytest.raises(InvalidConfig, match=cause):
        JwtAuth(**options)


async def test_an_identify_reads_the_claims_that_were_verified():
    staff = JwtAuth(secret=SECRET)
    customers = JwtAuth(secret="c" * 64)

    async def identify(connection):
        who = await staff(connection) or await customers(connection)
        if who and staff.claims(connection).get("role") == "agent":
            return Identity("alice", session_id=who.user_id)
        return who

    assert await caller(identify, login(sub="agent-7", role="agent")) == ["alice", "default", "agent-7"]
    assert await caller(identify, login("c" * 64, sub="bob", role="agent")) == ["bob", "default", None]


async def test_the_audience_may_be_in_another_claim_as_in_cognitos_access_tokens():
    auth = JwtAuth(secret=SECRET, audience=["web", "mobile"], audience_claim="client_id")
    for claims in {"client_id": "web"}, {"client_id": "mobile", "aud": "https://api.example"}:
        assert await caller(auth, login(**claims)) == ["alice", "default", None]
    for claims in {}, {"client_id": "we"}, {"client_id": "website"}, {"client_id": {"web": 1}}, {"aud": "web"}:
        assert await caller(auth, login(**claims)) == 401


async def test_there_may_be_several_issuers_as_with_google():
    issuers = ["https://accounts.google.com", "accounts.google.com"]
    auth = JwtAuth(secret=SECRET, issuer=issuers)
    assert [await caller(auth, login(iss=issuer)) for issuer in issuers] == [["alice", "default", None]] * 2
    assert [await caller(auth, login(iss=issuer)) for issuer in ("accounts.google", None)] == [401, 401]


@pytest.mark.parametrize("options", [{"issuer": []}, {"audience": [7]}, {"audience_claim": "client_id"}])
def test_a_check_that_would_check_nothing_is_refused(options):
    with pytest.raises(InvalidConfig, match=next(iter(options))):
        JwtAuth(secret=SECRET, **options)

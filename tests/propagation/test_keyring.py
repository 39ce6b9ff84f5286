import base64
import json
import pickle
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from ctxwire import InvalidConfig, InvalidInput, InvalidToken, Keyring, LimitExceeded

SECRET = "s" * 32


def wire(token):
    return tuple(token.headers.values())


def as_jwt(token):
    encoded, signature = wire(token)
    return signature.replace("..", f".{encoded}.")


def foreign(key=SECRET, algorithm="HS256", header=(), **claims):
    """A token as another language's JWT library would mint it."""
    usual = {"conversationId": "c", "userId": "u", "tenantId": "t", "traceId": "x", "requestId": "r"}
    claims = {**usual, "contextVersion": 0, "exp": time.time() + 60, **claims}
    headers = {"kid": "k1", "typ": "ctxwire+jwt", **dict(header)}
    claims = {name: value for name, value in claims.items() if value is not None}
    head, payload, proof = jwt.encode(claims, key, algorithm, headers).split(".")
    return payload, f"{head}..{proof}"


def test_the_token_is_plain_base64url_json(keyring):
    encoded, _ = wire(keyring.mint("c1", user_id="爱丽丝", tenant_id="acme", scenario_id="support"))
    claims = json.loads(base64.urlsafe_b64decode(encoded + "=="))
    assert "=" not in encoded
    assert claims.keys() == {
        *("conversationId", "userId", "tenantId", "traceId", "requestId", "contextVersion"),
        *("iat", "exp", "scenarioId"),
    }
    assert claims["userId"] == "爱丽丝"
    assert claims["exp"] - claims["iat"] == 15 * 60


def test_a_jwt_library_verifies_both_algorithms():
    private = Ed25519PrivateKey.generate()
    for signing, verifying, algorithm in [(SECRET, SECRET, "HS256"), (private, private.public_key(), "EdDSA")]:
        token = as_jwt(Keyring({"k1": signing}).mint("c1", user_id="alice"))
        assert jwt.decode(token, verifying, [algorithm])["userId"] == "alice"
        assert jwt.get_unverified_header(token) == {"alg": algorithm, "kid": "k1", "typ": "ctxwire+jwt"}


def test_a_foreign_token_is_verified_and_forwarded_byte_for_byte():
    sent = foreign(header={"extra": 1}, somethingNew=[1], _wire=["a", "b"], Wire=["a", "b"])
    assert wire(Keyring({"k1": SECRET}).verify(*sent)) == sent


def test_padding_is_accepted(keyring):
    for user_id in ("a", "ab", "abc"):
        encoded, signature = wire(keyring.mint("c", user_id=user_id))
        assert keyring.verify(encoded + "=" * (-len(encoded) % 4), signature).user_id == user_id


def test_the_first_key_signs_and_all_verify():
    old, new = Keyring({"k1": SECRET}), Keyring({"k2": "n" * 32, "k1": SECRET})
    assert new.verify(*wire(old.mint("c", user_id="u"))).user_id == "u"
    with pytest.raises(InvalidToken, match="not in this keyring"):
        old.verify(*wire(new.mint("c", user_id="u")))


def test_a_public_key_verifies_and_cannot_mint():
    private = Ed25519PrivateKey.generate()
    service = Keyring({"k1": private.public_key()})
    assert service.verify(*wire(Keyring({"k1": private}).mint("c", user_id="u"))).user_id == "u"
    with pytest.raises(InvalidConfig, match="cannot mint"):
        service.mint("c", user_id="u")


def test_the_key_decides_the_algorithm():
    public = Ed25519PrivateKey.generate().public_key()
    with pytest.raises(InvalidToken, match="algorithm"):
        Keyring({"k1": public}).verify(*foreign(public.public_bytes_raw()))
    with pytest.raises(InvalidToken, match="algorithm"):
        Keyring({"k1": SECRET}).verify(*foreign(None, "none"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"key": "x" * 32}, "does not match"),
        ({"header": {"typ": "JWT"}}, "typ"),
        ({"exp": None}, "exp"),
        ({"exp": "never"}, "exp"),
        ({"exp": float("inf")}, "exp"),
        ({"userId": None}, "userId"),
        ({"userId": 7}, "userId"),
        ({"userId": ""}, "userId"),
        ({"conversationId": "a b"}, "conversationId"),
        ({"requestId": "r\r\nx-admin: 1"}, "requestId"),
        ({"requestId": "r\n"}, "requestId"),
        ({"junk": "x" * 4000}, "larger than 4096"),
    ],
)
def test_a_bad_token_is_refused_with_its_cause(changes, cause):
    with pytest.raises(InvalidToken, match=cause):
        Keyring({"k1": SECRET}).verify(*foreign(**changes))


def test_clocks_may_differ_by_the_leeway():
    keyring, now = Keyring({"k1": SECRET}), time.time()
    assert keyring.verify(*foreign(exp=now - 15, iat=now + 15))
    with pytest.raises(InvalidToken, match="expired"):
        keyring.verify(*foreign(exp=now - 31))
    with pytest.raises(InvalidToken, match="future"):
        keyring.verify(*foreign(iat=now + 50))
    with pytest.raises(InvalidToken, match="expired"):
        Keyring({"k1": SECRET}, leeway=0).verify(*foreign(exp=now - 1))


@pytest.mark.parametrize(("minted_for", "expected"), [("a", None), (None, "a"), ("a", "b")])
def test_if_either_side_names_an_audience_both_must_match(keyring, minted_for, expected):
    sent = wire(keyring.mint("c", user_id="u", audience=minted_for))
    assert keyring.verify(*sent, audience=minted_for).aud == minted_for
    with pytest.raises(InvalidToken, match="audience"):
        keyring.verify(*sent, audience=expected)


@given(st.integers(0, 1), st.integers(0, 400), st.characters())
def test_no_changed_character_goes_unnoticed(part, position, character):
    keyring = Keyring({"k1": SECRET})
    sent = list(wire(keyring.mint("c", user_id="u")))
    position %= len(sent[part])
    if sent[part][position] != character:
        sent[part] = sent[part][:position] + character + sent[part][position + 1 :]
        with pytest.raises(InvalidToken):
            keyring.verify(*sent)


@pytest.mark.parametrize("keys", [{}, None, {"k1": "short"}, {"k1": None}, {"k1": ""}, SECRET])
def test_a_missing_or_short_secret_says_how_to_make_one(keys):
    with pytest.raises(InvalidConfig, match="ctxwire keygen"):
        Keyring(keys)


def test_pem_text_is_not_taken_for_a_secret():
    with pytest.raises(InvalidConfig, match="PEM"):
        Keyring({"k1": "-----BEGIN PUBLIC KEY-----\n" + SECRET})


def test_keys_are_read_from_the_environment(monkeypatch):
    monkeypatch.setenv("CTXWIRE_KEYS", f" k2:hs256:with:colons:{SECRET} , k1:hs256:{SECRET},\n")
    assert Keyring.from_env().verify(*foreign())
    assert Keyring({"k2": f"with:colons:{SECRET}"}).verify(*wire(Keyring.from_env().mint("c", user_id="u")))


@pytest.mark.parametrize(
    "value", ["", "hunter2", "k:hs256:hunter2", "k:rsa:hunter2", "k:ed25519:hunter2", f"k:hs256:{SECRET}\nhunter2"]
)
def test_a_wrong_variable_is_explained_without_showing_the_secret(monkeypatch, value):
    monkeypatch.setenv("CTXWIRE_KEYS", value)
    with pytest.raises(InvalidConfig, match="ctxwire keygen") as raised:
        Keyring.from_env()
    assert "hunter2" not in str(raised.value)


def test_repr_shows_no_credential(keyring, secret):
    token = keyring.mint("c", user_id="u")
    assert secret not in repr(keyring)
    assert not any(value in repr(token) for value in wire(token))


def test_a_token_survives_pickling(keyring):
    token = keyring.mint("c", user_id="u")
    assert pickle.loads(pickle.dumps(token)).headers == token.headers


def test_mint_refuses_what_no_service_would_accept(keyring):
    with pytest.raises(InvalidInput, match="conversation id"):
        keyring.mint("a/b", user_id="u")
    with pytest.raises(InvalidInput, match="userId"):
        keyring.mint("c", user_id=7)
    with pytest.raises(LimitExceeded, match="4096"):
        keyring.mint("c", **dict.fromkeys(["user_id", "tenant_id", "app_id", "actor_id"], "😀" * 256))


def test_an_audience_may_be_a_list():
    keyring = Keyring({"k1": SECRET})
    assert keyring.verify(*foreign(aud=["a", "b"]), audience="b").aud == ("a", "b")
    for claimed, own in [(["a", "b"], "c"), (["a"], None), ([], None), ("abc", "b")]:
        with pytest.raises(InvalidToken, match="audience"):
            keyring.verify(*foreign(aud=claimed), audience=own)


def test_a_public_keys_line_is_not_taken_for_a_secret():
    with pytest.raises(InvalidConfig, match="from_env"):
        Keyring({"k1": f"k1:ed25519-public:{'A' * 43}"})


def test_a_token_that_was_good_once_is_still_checked_for_expiry_and_audience(keyring, monkeypatch):
    wire = keyring.mint("c1", user_id="alice", audience="shop", ttl=60).headers.values()
    assert keyring.verify(*wire, audience="shop").user_id == "alice"
    with pytest.raises(InvalidToken, match="another audience"):
        keyring.verify(*wire, audience="bank")
    later = time.time() + 100
    monkeypatch.setattr("time.time", lambda: later)
    with pytest.raises(InvalidToken, match="expired"):
        keyring.verify(*wire, audience="shop")

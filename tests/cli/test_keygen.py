import pytest
from typer.testing import CliRunner

from ctxwire import InvalidConfig, Keyring
from ctxwire.cli import app


def keyrings(monkeypatch, *options):
    for line in CliRunner().invoke(app, ["keygen", *options]).stdout.splitlines():
        monkeypatch.setenv("CTXWIRE_KEYS", line)
        yield Keyring.from_env()


def test_a_secret_is_ready_for_the_environment(monkeypatch):
    [keyring] = keyrings(monkeypatch, "--id", "k2")
    assert repr(keyring) == "<Keyring k2 (HS256)>"
    assert (
        CliRunner().invoke(app, ["keygen", "--id", "k"]).stdout
        != CliRunner().invoke(app, ["keygen", "--id", "k"]).stdout
    )


def test_a_key_pair_is_one_line_for_the_gateway_and_one_for_the_services(monkeypatch):
    gateway, services = keyrings(monkeypatch, "--algorithm", "ed25519")
    assert services.verify(*gateway.mint("c", user_id="alice").headers.values()).user_id == "alice"
    with pytest.raises(InvalidConfig):
        services.mint("c", user_id="alice")

import pytest

from ctxwire.testing import temporary_store
from tests.proxy.chat.provider import Provider
from tests.support.servers import serve


@pytest.fixture(scope="package")
def served_provider():
    provider = Provider()

    async def closing(scope, receive, send):
        """The frameworks keep their clients, whose connections would outlive each test's event loop."""

        async def send_closing(message):
            if "headers" in message:
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        await provider.app(scope, receive, send_closing)

    with serve(closing) as provider.url:
        yield provider


@pytest.fixture
def provider(served_provider, monkeypatch):
    """The SDKs find it by their own variables."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{served_provider.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", served_provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    served_provider.reset()
    return served_provider


@pytest.fixture
async def chat():
    async with temporary_store() as store:
        yield store.conversation("c1", user_id="alice")

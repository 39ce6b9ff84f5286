import httpx
import httpx2
import pytest

from ctxwire.propagation.httpx_internals import has_transports, wrap_transports

ADVICE = "The library keeps its transports elsewhere now. Adapt propagation/httpx_internals.py."


@pytest.mark.parametrize("kind", ["Client", "AsyncClient"])
@pytest.mark.parametrize("library", [httpx, httpx2], ids=["httpx", "httpx2"])
async def test_clients_still_send_through_the_private_names(library, kind):
    def answering(text):
        return library.MockTransport(lambda _: library.Response(200, text=text))

    mounts = {"http://mounted.test": answering("as it was"), "http://unmounted.test": None}
    client = getattr(library, kind)(transport=answering("as it was"), mounts=mounts)
    assert has_transports(client), ADVICE
    wrap_transports(client, lambda _: answering("wrapped"))
    for host in "own", "mounted", "unmounted":
        sent = client.get(f"http://{host}.test")
        response = await sent if kind == "AsyncClient" else sent
        assert response.text == "wrapped", ADVICE

"""A header's bytes cross the gateway as they are, in whatever encoding."""

import http.client

import pytest
from starlette.responses import Response

from tests.proxy.support import connect

VALUES = {
    b"x-latin": b"caf\xe9",
    b"x-utf8": "中é".encode(),
    b"x-mixed": "中".encode() + b"\xff\x80" + b"\xed\xa0\x80.",
    b"cookie": b"name=\xfc",
    b"content-disposition": b'attachment; filename="\xb1\xa8\xb8\xe6.txt"',
}
RETURNED = VALUES | {b"set-cookie": b"name=\xfc", b"location": b"/caf\xe9"}
# It has what the head has: a blank line, and bytes of both kinds.
BODY = b"\xc3\xa9\r\n\r\n\xff"


@pytest.mark.parametrize("body", [b"", BODY, BODY * 50_000, [BODY, BODY]], ids=["none", "short", "long", "chunked"])
def test_header_bytes_pass_both_ways_and_leave_the_body_alone(proxy, service, body):
    seen = []

    async def answer(request):
        seen.append(dict(request.headers.raw))
        response = Response(await request.body())
        response.raw_headers.extend(RETURNED.items())
        return response

    service.answer = answer
    connection = http.client.HTTPConnection(proxy.removeprefix("http://"))
    # The second request takes the upstream's connection from the first, and must find it unchanged.
    for sent in VALUES, {b"x-utf8": VALUES[b"x-utf8"]}:
        connection.request("POST", "/open", body, sent)
        response = connection.getresponse()
        assert response.read() == (b"".join(body) if isinstance(body, list) else body)
        assert seen.pop().items() >= sent.items()
        assert {name: response.headers[name.decode()].encode("latin-1") for name in RETURNED} == RETURNED
    connection.close()


def test_a_websockets_handshake_keeps_its_bytes(proxy, service):
    lines = [
        b"GET /open HTTP/1.1",
        b"Host: gateway",
        b"Connection: Upgrade",
        b"Upgrade: websocket",
        b"Sec-WebSocket-Version: 13",
        b"Sec-WebSocket-Key: " + b"A" * 22 + b"==",
        b"X-Latin: caf\xe9",
    ]
    received = b""
    with connect(proxy) as connection:
        connection.sendall(b"\r\n".join(lines) + b"\r\n\r\n")
        while b"}}" not in received:
            piece = connection.recv(65536)
            assert piece, received
            received += piece
    # The service describes each byte as the Latin-1 character.
    assert '"x-latin":"café"'.encode() in received

"""Serves a request that offers HTTP/2 as the HTTP/1.1 request that it also is.

Java's HttpClient sends "Upgrade: h2c" by default. httptools takes all that follows such a head for the other protocol,
so uvicorn serves the request without its body. uvicorn has no setting for this, but takes a protocol class as `http`.
"""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class DecliningUpgrades(HttpToolsProtocol):
    """Holds back a request that offers an upgrade, and parses it again without the offer.

    It overrides only callbacks that asyncio and httptools document. tests/asgi/test_upgrades.py lists the attributes
    that it uses of its base class.
    """

    def data_received(self, data: bytes) -> None:
        if self.timeout_keep_alive_task is not None:
            self.timeout_keep_alive_task.cancel()
            self.timeout_keep_alive_task = None
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            if self._is_websocket_handshake():
                self.handle_websocket_upgrade()
            elif self._is_offer_declined():
                end_of_head = upgrade.args[0]
                self._parse_without_offer(data[end_of_head:])

    def on_headers_complete(self) -> None:
        if not (self.parser.should_upgrade() and self._is_offer_declined()):
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not (self.parser.should_upgrade() and self._is_offer_declined()):
            super().on_message_complete()

    def _is_offer_declined(self) -> bool:
        # To the parser CONNECT is an upgrade by its method alone, so it would be parsed again without end.
        return self.parser.get_method() != b"CONNECT" and not self._is_websocket_handshake()

    def _is_websocket_handshake(self) -> bool:
        # Of a repeated header the last counts, as it does for uvicorn.
        headers = dict(self.headers)
        options = [option.strip() for option in headers.get(b"connection", b"").lower().split(b",")]
        is_asked_for = b"upgrade" in options and headers.get(b"upgrade", b"").lower() == b"websocket"
        return is_asked_for and self.ws_protocol_class is not None

    def _parse_without_offer(self, after_head: bytes) -> None:
        request_line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        header_lines = [b"%b: %b" % (name, value) for name, value in self.headers if name != b"upgrade"]
        # The old parser has ended this request.
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"\r\n".join([request_line, *header_lines, b"", after_head]))

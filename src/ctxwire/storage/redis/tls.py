"""TLS to a server that a Cluster or a sentinel has named, mostly by an address that is in no certificate."""

import ssl
from collections.abc import Mapping, Sequence
from typing import Any

from redis import exceptions
from redis.asyncio.connection import SSLConnection

# OpenSSL's codes for a sound certificate that is for another host name, or for another IP address.
_FOR_ANOTHER = (62, 64)


class AnnouncedConnection(SSLConnection):
    """A connection whose server must have a certificate for one of `names`. Each is verified in full, by OpenSSL."""

    def __init__(self, names: Sequence[str], **options: Any) -> None:
        super().__init__(**options)
        self._names = names
        self._name = names[0]

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._name}

    async def connect(self) -> None:
        for name in self._names:
            self._name = name
            try:
                await super().connect()  # type: ignore[no-untyped-call]
                return
            except exceptions.ConnectionError as error:
                cause = error.__context__
                if not (isinstance(cause, ssl.SSLCertVerificationError) and cause.verify_code in _FOR_ANOTHER):
                    raise
        # Of this kind, so that it is not retried.
        raise exceptions.AuthenticationError(
            f"The certificate of {self.host}:{self.port} is for none of {', '.join(self._names)}. Add one of these "
            "to it, or have the server announce a name that it has, with cluster-announce-hostname in a Cluster, "
            "or with replica-announce-ip and the sentinels' announce-hostnames."
        )

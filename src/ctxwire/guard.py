"""What the WSGI middleware and the gRPC interceptors ask of a request."""

from collections.abc import Iterable, Mapping

from ctxwire.asgi.settings import ExemptPaths
from ctxwire.conversation.blocking import BlockingStore, unwrapped
from ctxwire.conversation.store import Store
from ctxwire.propagation.arrivals import Arrival, read_arrival
from ctxwire.propagation.keyring import Keyring, given_or_from_env
from ctxwire.propagation.verifiers import Verifier


class Guard:
    """Admits or refuses requests by the settings of `ContextMiddleware`. `place` labels them in the metrics."""

    def __init__(
        self,
        place: str,
        keyring: Keyring | None,
        store: Store | BlockingStore | None,
        required: bool | None,
        audience: str | None,
        exempt: Iterable[str],
    ) -> None:
        self.store = unwrapped(store)
        self._verifier = Verifier(given_or_from_env(keyring), audience)
        self._place = place
        self._required = required
        self._exempt = ExemptPaths(exempt)

    def admit(self, path: str, headers: Mapping[str, str]) -> Arrival | None:
        """Returns the request's context, or None on an exempt path. Raises InvalidToken if it may not go on."""
        if path in self._exempt:
            return None
        return read_arrival(headers, self._verifier, self._place, required=self._required)

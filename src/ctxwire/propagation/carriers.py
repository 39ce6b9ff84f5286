"""Takes the context through a message broker, or into a thread pool."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from ctxwire.model.values import check_number
from ctxwire.propagation.arrivals import as_text, context_headers, read_arrival
from ctxwire.propagation.calls import replaced_by
from ctxwire.propagation.context import bind_context, current_token, job_context, outgoing_headers
from ctxwire.propagation.keyring import Keyring, given_or_from_env
from ctxwire.propagation.token import CONTEXT_HEADER_PREFIX, TURN_HEADER, ContextToken
from ctxwire.propagation.verifiers import Verifier

P = ParamSpec("P")
R = TypeVar("R")
Carrier = TypeVar("Carrier", bound=MutableMapping[str, Any])


def inject(carrier: Carrier) -> Carrier:
    """Puts the current context into a message's headers, in place of any other, and returns the same mapping.

    The turn stays behind, since the message may well outlast it. The consumer reads the headers with `extract`.

    Args:
        carrier: The message's headers, which are changed in place.
    """
    added = {name.lower(): value for name, value in outgoing_headers().items() if name != TURN_HEADER}
    replaced = replaced_by(added)
    for name in list(carrier):
        lowered = as_text(name).lower()
        if lowered.startswith(CONTEXT_HEADER_PREFIX) or lowered in replaced:
            del carrier[name]
    carrier.update(added)
    return carrier


@contextmanager
def extract(
    carrier: Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None,
    *,
    keyring: Keyring | None = None,
    store: object = None,
    required: bool | None = False,
    audience: str | None = None,
    grace: float = 0,
) -> Iterator[ContextToken | None]:
    """Runs a `with` block under the context in a message's headers, and gives its context token or None.

    Args:
        carrier: The message's headers, as a mapping or as pairs, of text or bytes.
        keyring: It defaults to `Keyring.from_env()`.
        store: The store that `current_conversation()` uses in the block.
        required: With True the message must have a context token, with None that or a signed identity, and with
            False neither.
        audience: The audience that the token must name.
        grace: The seconds after its expiry for which a token is still good, since a message may wait in a queue.

    Raises:
        InvalidToken: The context token is bad, or what is required is missing.
        InvalidConfig: There is no keyring.
        InvalidInput: `grace` is not a number of zero or more.
    """
    check_number("grace", grace)
    pairs = carrier.items() if isinstance(carrier, Mapping) else carrier or ()
    headers = context_headers((name.lower(), value) for name, value in pairs if isinstance(name, str | bytes))
    verifier = Verifier(given_or_from_env(keyring), audience, grace)
    credential, parent, _ = read_arrival(headers, verifier, "extract", required=required)
    with job_context(credential, store, parent, None):
        yield current_token()


class ContextExecutor(ThreadPoolExecutor):
    """A thread pool that runs each job under the context that submitted it, also after that request has ended.

    It takes the arguments of `concurrent.futures.ThreadPoolExecutor`.
    """

    def submit(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        """Schedules `fn(*args, **kwargs)` under the current context, and returns its future."""
        return super().submit(bind_context(fn), *args, **kwargs)

"""Packs a tool's result into the body of an event, and writes it from there into its conversation."""

import base64
import time
from typing import Any

from ctxwire.conversation.log.entries import Author, minted_at
from ctxwire.conversation.log.log import Log, LogStore
from ctxwire.conversation.runtime.threads import LARGE, is_large, run
from ctxwire.conversation.tenants import Tenant
from ctxwire.conversation.tools import result_parts, results
from ctxwire.errors import InvalidToken
from ctxwire.formats.tool_calls import sequence_of, version_of
from ctxwire.model.identity import Address
from ctxwire.model.values import check_name, from_json, to_json
from ctxwire.propagation.carriers import extract, inject
from ctxwire.propagation.keyring import Keyring
from ctxwire.propagation.token import address_of
from ctxwire.storage.codec import pack, unpack, unpacked_size

# An envelope has `headers`, `service`, `key`, `transient_budget`, `details`, and the result as `text` or `base64`.
Envelope = dict[str, Any]


async def seal(logs: LogStore, result: object, details: result_parts.Details, budget: int, key: str) -> bytes:
    """Returns the body of an event.

    The result is redacted now, since the queue is storage too. It is checked now, since its publisher will not hear
    of a later fault.
    """
    # This raises InvalidInput for a malformed ref.
    version_of(details["call"])
    check_name("key", key)
    result_parts.check_transient_budget(budget)

    in_thread = is_large(result)
    content = await run(lambda: result_parts.to_content(result, details), in_thread=in_thread)
    details["metadata"] = await logs.scrubber.value(details["metadata"])
    if isinstance(content, str):
        payload = {"text": await logs.scrubber.value(content)}
    elif result_parts.may_keep_binary(details, logs.scrubber):
        payload = await run(lambda: from_json(result_parts.encode_binary(content)), in_thread=in_thread)
    else:
        description = result_parts.drop_binary(content, details)
        payload = {"text": await logs.scrubber.value(description)}

    envelope: Envelope = {
        "headers": inject({}),
        "service": logs.service,
        "key": key,
        "transient_budget": budget,
        **payload,
        "details": details,
    }
    return await run(lambda: pack(to_json(envelope)), in_thread=in_thread)


async def unseal(body: bytes) -> Envelope:
    return await run(lambda: dict(unpack(body)), in_thread=unpacked_size(body) >= LARGE)


def call_order(envelope: Envelope) -> tuple[int, int]:
    """Returns a key that sorts envelopes in the order in which their calls were made."""
    ref = envelope["details"]["call"]
    return version_of(ref), sequence_of(ref)


async def record(
    tenant: Tenant, address: Address, envelope: Envelope, published: float, keyring: Keyring, audience: str | None
) -> None:
    """Writes the result as its publisher would have. The envelope's key makes a second delivery write nothing."""
    # The context token is verified as of the time of publishing.
    waited = max(time.time() - published, 0)
    with extract(envelope["headers"], keyring=keyring, audience=audience, grace=waited) as token:
        if token is None or address_of(token) != address:
            raise InvalidToken("The event has no context token for its conversation.")
        author = Author(token.actor_id, envelope["service"], token.request_id, minted_at=minted_at(token))
        log = Log(tenant.logs, address, renew=True, author=lambda: author)

        result = envelope["text"] if "text" in envelope else base64.b64decode(envelope["base64"])
        given = {name: value for name, value in envelope["details"].items() if value is not None}
        details = result_parts.check_details(**given)
        await results.add_tool_result(
            log, tenant.prompts.shrinking, result, details, envelope["transient_budget"], envelope["key"]
        )

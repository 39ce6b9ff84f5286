"""Opens the store that the gateway's config describes."""

import os

from ctxwire.conversation.store import Store
from ctxwire.errors import InvalidConfig
from ctxwire.proxy.config import Storage
from ctxwire.proxy.config_file import errors_at
from ctxwire.redaction.redactor import Redactor
from ctxwire.storage.factory import identity_of, is_sqlite


def open_store(storage: Storage) -> Store:
    options = storage.given()
    options["archive"] = storage.archive or _services_archive(storage)
    redactor = Redactor() if options.pop("redact", False) else None
    with errors_at("store"):
        return Store.from_url(**options, redactor=redactor, service=os.environ.get("OTEL_SERVICE_NAME", "gateway"))


def _services_archive(storage: Storage) -> str | None:
    """Returns the archive that the services have behind this store.

    Without it, a conversation that has left Redis would read as empty.
    """
    archive = os.environ.get("CTXWIRE_ARCHIVE")
    if not archive or is_sqlite(storage.url):
        return None
    services_store = os.environ.get("CTXWIRE_STORE")
    if services_store and identity_of(services_store) == identity_of(storage.url):
        return archive
    raise InvalidConfig(
        "CTXWIRE_ARCHIVE is set, and [store] has no archive. If it is this store's, add "
        'archive_env = "CTXWIRE_ARCHIVE" to [store]. If not, unset it for the gateway.'
    )

"""Brings a database's tables up to date."""

import threading

from sqlalchemy import Connection, column, inspect, select, table

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.sql.schema import REVISION, REVISION_TABLE

# Alembic keeps the running migration in a global.
_one_at_a_time = threading.Lock()


def revision_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table(REVISION_TABLE):
        return None
    return connection.scalar(select(column("version_num")).select_from(table(REVISION_TABLE)))


def migrate(connection: Connection) -> None:
    found = revision_of(connection)
    if found == REVISION:
        return
    # Imported here, since it takes a while and most start-ups have nothing to migrate.
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "ctxwire.storage.sql:migrations")
    try:
        with _one_at_a_time:
            command.upgrade(settings, "head")
    except util.CommandError as error:
        raise StoreUnavailable(
            f"The database's tables are at revision {found}, and this ctxwire knows up to {REVISION}. Upgrade ctxwire."
        ) from error

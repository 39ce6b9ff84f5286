"""The SQL tables. Times are milliseconds since the epoch."""

from sqlalchemy import BigInteger, Column, ForeignKey, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()


def _conversation() -> Column[str]:
    owner = ForeignKey("ctxwire_conversations.key", ondelete="CASCADE")
    return Column("conversation", Text, owner, primary_key=True)


formats = Table("ctxwire_format", metadata, Column("version", Integer, primary_key=True, autoincrement=False))

conversations = Table(
    "ctxwire_conversations",
    metadata,
    Column("key", Text, primary_key=True),
    Column("address", Text, nullable=False),
    Column("incarnation", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False, index=True),
    Column("turns", BigInteger, nullable=False),
    Column("tokens", BigInteger, nullable=False),
    Column("rewinds", Text, nullable=False),
)

entries = Table(
    "ctxwire_entries",
    metadata,
    _conversation(),
    Column("version", BigInteger, primary_key=True),
    Column("stored_at", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

writes = Table(
    "ctxwire_writes",
    metadata,
    _conversation(),
    Column("key", LargeBinary, primary_key=True),
    Column("digest", LargeBinary, nullable=False),
    Column("write_id", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
)

fields, artifacts = (
    Table(
        name,
        metadata,
        _conversation(),
        Column("name", Text, primary_key=True),
        Column("value", LargeBinary, nullable=False),
    )
    for name in ("ctxwire_fields", "ctxwire_artifacts")
)

# Turns and cached profiles. They exist apart from any conversation.
lapsing = Table(
    "ctxwire_lapsing",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
    Column("expires_at", BigInteger, nullable=False, index=True),
)

"""The SQL tables as they are today. A change here needs a migration. Times are milliseconds since the epoch."""

from sqlalchemy import BigInteger, Boolean, Column, Date, ForeignKey, Index, Integer, LargeBinary, MetaData, Table, Text

REVISION = "1"
# Not alembic's default, which the application's own migrations may use in the same database.
REVISION_TABLE = "ctxwire_revision"

metadata = MetaData()


def _conversation() -> Column[str]:
    owner = ForeignKey("ctxwire_conversations.name", ondelete="CASCADE")
    return Column("conversation", Text, owner, primary_key=True)


def _numbers(*names: str) -> list[Column[int]]:
    return [Column(name, BigInteger, nullable=False) for name in names]


conversations = Table(
    "ctxwire_conversations",
    metadata,
    Column("name", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("tenant_key", "user_key", "address", "incarnation", "last_id")),
    *_numbers("merges", "version", "turns", "tokens", "size"),
    *_numbers("created_at", "updated_at", "expires_at", "suspends_at", "resumed_at"),
    Column("rewinds", Text, nullable=False),
    Column("closed", Boolean, nullable=False),
    Column("retention", Integer),
    # An archived conversation outlives `expires_at`, even if its file is opened as a store by mistake.
    Column("archived", Boolean, nullable=False),
    # When it is next a candidate for deletion. Null while it is kept for good.
    Column("review_at", BigInteger),
    Index("ctxwire_by_tenant", "tenant_key", "updated_at", "name"),
    Index("ctxwire_by_user", "user_key", "updated_at", "name"),
    Index("ctxwire_by_review", "review_at"),
)
_has_retention = conversations.c.retention.is_not(None)
Index(
    "ctxwire_by_review_with_retention",
    conversations.c.review_at,
    postgresql_where=_has_retention,
    sqlite_where=_has_retention,
)

entries = Table(
    "ctxwire_entries",
    metadata,
    _conversation(),
    Column("version", BigInteger, primary_key=True),
    Column("stored_at", BigInteger, nullable=False),
    Column("id", Text, nullable=False),
    Column("effects", LargeBinary, nullable=False),
    Column("body", LargeBinary, nullable=False),
    # On the last entry of a write: the conversation's size after it, and the caller's key.
    Column("size", BigInteger),
    Column("key", Text),
    Column("digest", Text),
)
_has_key = entries.c.key.is_not(None)
Index("ctxwire_by_key", entries.c.conversation, entries.c.key, postgresql_where=_has_key, sqlite_where=_has_key)

fields = Table(
    "ctxwire_fields",
    metadata,
    _conversation(),
    # UTF-8, since PostgreSQL's text cannot hold U+0000.
    Column("name", LargeBinary, primary_key=True),
    Column("version", BigInteger, nullable=False),
)

artifacts = Table(
    "ctxwire_artifacts",
    metadata,
    _conversation(),
    Column("id", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)

prompts = Table(
    "ctxwire_prompts",
    metadata,
    _conversation(),
    # UTF-8, as a field's name is.
    Column("id", LargeBinary, primary_key=True),
    # The place of the last prompt that named it.
    Column("place", BigInteger, nullable=False),
    Column("value", LargeBinary, nullable=False),
    Index("ctxwire_by_place", "conversation", "place", "id"),
)

# The models that have embedded questions, each known by its vector for one fixed text.
embedders = Table(
    "ctxwire_embedders",
    metadata,
    Column("id", Text, primary_key=True),
    Column("probe", LargeBinary, nullable=False),
)

questions = Table(
    "ctxwire_questions",
    metadata,
    _conversation(),
    Column("embedder", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("id", Text, nullable=False),
    Column("vector", LargeBinary, nullable=False),
)

# The version up to which an embedder has seen a conversation.
indexed = Table(
    "ctxwire_indexed",
    metadata,
    _conversation(),
    Column("embedder", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
)

# Turns, cached profiles and the like. They exist apart from any conversation.
lapsing = Table(
    "ctxwire_lapsing",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
    Column("expires_at", BigInteger, nullable=False, index=True),
)

# Random ids, which say nothing of whose conversations they were.
erased = Table("ctxwire_erased", metadata, Column("incarnation", Text, primary_key=True))

swept = Table(
    "ctxwire_swept",
    metadata,
    Column("day", Date, primary_key=True),
    *_numbers("conversations", "entries", "turns", "tokens"),
)

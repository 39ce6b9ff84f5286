"""Chooses the backend for a URL. Drivers are imported here, so that a service that only propagates loads none."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from ctxwire.errors import InvalidConfig
from ctxwire.storage.backend import Backend, Timing

if TYPE_CHECKING:
    from ctxwire.storage.redis.client import RedisClient
    from ctxwire.storage.redis.queue import Stream
    from ctxwire.storage.sql.database import Database
    from ctxwire.storage.tiers.backend import TieredBackend

_REDIS = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_POSTGRES = ("postgres", "postgresql")


def is_sqlite(url: str) -> bool:
    return _scheme(url) == "sqlite"


def identity_of(url: str) -> Hashable:
    """Returns a value that is equal for two URLs of one database, unless they have two names for one host."""
    if _scheme(url) in _REDIS:
        from ctxwire.storage.redis.url import RedisUrl

        parsed = RedisUrl.parse(url)
        return frozenset(parsed.seeds), parsed.primary_name, parsed.options.get("db", 0)
    # Without the driver and the login. The query stays, since it can choose a schema.
    _, _, after_scheme = str(url).partition("://")
    _, _, location = after_scheme.rpartition("@")
    return is_sqlite(url), location.replace(":5432/", "/")


def open_backend(url: str, timing: Timing, replicas: int | None) -> Backend:
    if not is_sqlite(url):
        from ctxwire.storage.redis.backend import RedisBackend

        return RedisBackend(open_redis(url, timing.timeout, replicas), timing)
    if replicas:
        raise InvalidConfig("replicas= is for Redis. SQLite has none.")
    from ctxwire.storage.sql.backend import SqlBackend
    from ctxwire.storage.sql.sqlite import Sqlite

    return SqlBackend(Sqlite(url, timing.timeout), timing)


def open_tiers(
    url: str, archive: str, timing: Timing, replicas: int | None, *, write_through: bool, archiver: bool
) -> "TieredBackend":
    from ctxwire.storage.tiers.archive import Archive
    from ctxwire.storage.tiers.backend import TieredBackend
    from ctxwire.storage.tiers.redis_tier import RedisTier

    if is_sqlite(url):
        raise InvalidConfig("An archive goes behind Redis. SQLite needs none, since it keeps conversations for good.")
    redis = RedisTier(open_redis(url, timing.timeout, replicas), timing)
    database = open_database(archive, timing.timeout)
    return TieredBackend(redis, Archive(database, timing), write_through=write_through, archiver=archiver)


def open_stream(backend: Backend) -> "Stream | None":
    """Returns the queue's stream on the backend's own connection, or None if it has no Redis."""
    from ctxwire.storage.redis.backend import RedisBackend

    front = getattr(backend, "redis", backend)
    return front.stream if isinstance(front, RedisBackend) else None


def open_redis(url: str, timeout: float, replicas: int | None) -> "RedisClient":
    if _is_postgres(url):
        raise InvalidConfig('PostgreSQL is the archive behind Redis: from_url("redis://…", archive="postgresql://…").')
    if _scheme(url) not in _REDIS:
        raise InvalidConfig("A store URL starts with redis://, rediss://, redis+sentinel://, unix:// or sqlite:///.")
    from ctxwire.storage.redis.client import RedisClient

    return RedisClient(url, timeout, replicas)


def open_database(url: str, timeout: float) -> "Database":
    if _is_postgres(url):
        from ctxwire.storage.sql.postgres import Postgres

        return Postgres(url, timeout)
    if not is_sqlite(url) or url.removeprefix("sqlite://") in ("", "/", "/:memory:"):
        raise InvalidConfig("An archive's URL is postgresql://user:password@host/database or sqlite:///file.db.")
    from ctxwire.storage.sql.sqlite import Sqlite

    return Sqlite(url, timeout)


def _is_postgres(url: str) -> bool:
    # A URL that is shared with other code may name a driver, as in postgresql+asyncpg://.
    dialect, _, _ = _scheme(url).partition("+")
    return dialect in _POSTGRES


def _scheme(url: object) -> str:
    return str(url).partition("://")[0]

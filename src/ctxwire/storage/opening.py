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
    """Equal for two ways of writing one database's URL. Two names for one host are not noticed."""
    if _scheme(url) in _REDIS:
        from ctxwire.storage.redis.url import RedisUrl

        parsed = RedisUrl.parse(url)
        return frozenset(parsed.seeds), parsed.primary_name, parsed.options.get("db", 0)
    # Without the driver and the login. The query stays, since it can choose a schema.
    return _scheme(url) == "sqlite", str(url).partition("://")[2].rpartition("@")[2].replace(":5432/", "/")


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
    hot = RedisTier(open_redis(url, timing.timeout, replicas), timing)
    cold = Archive(open_database(archive, timing.timeout), timing)
    return TieredBackend(hot, cold, write_through=write_through, archiver=archiver)


def open_stream(backend: Backend) -> "Stream | None":
    """On the backend's own connection. None if it has no Redis."""
    from ctxwire.storage.redis.backend import RedisBackend

    front = getattr(backend, "hot", backend)
    return front.stream if isinstance(front, RedisBackend) else None


def open_redis(url: str, timeout: float, replicas: int | None) -> "RedisClient":
    if _scheme(url).partition("+")[0] in _POSTGRES:
        raise InvalidConfig('PostgreSQL is the archive behind Redis: from_url("redis://…", archive="postgresql://…").')
    if _scheme(url) not in _REDIS:
        raise InvalidConfig("A store URL starts with redis://, rediss://, redis+sentinel://, unix:// or sqlite:///.")
    from ctxwire.storage.redis.client import RedisClient

    return RedisClient(url, timeout, replicas)


def open_database(url: str, timeout: float) -> "Database":
    if _scheme(url).partition("+")[0] in _POSTGRES:
        from ctxwire.storage.sql.postgres import Postgres

        return Postgres(url, timeout)
    if not is_sqlite(url) or url.removeprefix("sqlite://") in ("", "/", "/:memory:"):
        raise InvalidConfig("An archive's URL is postgresql://user:password@host/database or sqlite:///file.db.")
    from ctxwire.storage.sql.sqlite import Sqlite

    return Sqlite(url, timeout)


def _scheme(url: object) -> str:
    return str(url).partition("://")[0]

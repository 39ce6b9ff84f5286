"""Redis and PostgreSQL as they are deployed, on loopback, with the means to break them."""

from tests.support.deployments.cluster import Cluster
from tests.support.deployments.pgbouncer import PgBouncer
from tests.support.deployments.postgres import Postgres
from tests.support.deployments.redis_server import RedisServer
from tests.support.deployments.sentinel import Sentinel

__all__ = ["Cluster", "PgBouncer", "Postgres", "RedisServer", "Sentinel"]

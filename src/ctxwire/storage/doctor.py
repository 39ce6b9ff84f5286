"""Looks at how a deployment is set up, and says what could lose data or stop the service. It changes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from redis import exceptions
from sqlalchemy import Connection, inspect, text

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.factory import is_sqlite, open_database, open_redis
from ctxwire.storage.redis.client import RedisClient
from ctxwire.storage.redis.encoding import as_dict
from ctxwire.storage.redis.keys import UNARCHIVED, UNARCHIVED_PROMPTS
from ctxwire.storage.redis.permissions import missing_permissions
from ctxwire.storage.redis.url import Server, describe
from ctxwire.storage.sql.migrations import revision_of
from ctxwire.storage.sql.schema import REVISION, metadata
from ctxwire.storage.tiers.marks import Marks

Level = Literal["ok", "warning", "problem"]
Advice = tuple[Level, str]

_SETTINGS = ("appendfsync", "min-replicas-*", "cluster-node-timeout", "cluster-require-full-coverage")
# Archiving takes seconds at most, so what has waited a minute has no archiver.
_OVERDUE_MILLISECONDS = 60_000
# A store's default, so that what answers the doctor also answers a service.
_TIMEOUT = 4
# Below this a mere pause causes a failover, and above it calls to a dead primary fail for long.
_LEAST_NODE_TIMEOUT = 2000
_MOST_NODE_TIMEOUT = 5000
# For so many seconds at most should a primary that is cut off take writes.
_MOST_REPLICA_LAG = 10
_NO_TABLES: Advice = (
    "warning",
    "It has no ctxwire tables. First use makes them, as `ctxwire archive --once` does for an archive.",
)


class Finding(NamedTuple):
    subject: str
    level: Level
    text: str


async def examine(url: str, archive: str | None, replicas: int) -> list[Finding]:
    """Examines a store and its archive. Writes are meant to wait for so many `replicas`."""
    if is_sqlite(url):
        return await _examine_database(url)
    client = open_redis(url, _TIMEOUT, 0)
    findings = await _examine_database(archive) if archive else []
    try:
        layout = await client.layout()
        if None in layout:
            findings.append(Finding("Cluster", "problem", "Some slots have no owner. Run redis-cli --cluster fix."))
        for primary in sorted(filter(None, set(layout))):
            findings += await _examine_shard(client, primary, has_archive=archive is not None, wanted=replicas)
        overdue: set[str] = set()
        for key in (UNARCHIVED, UNARCHIVED_PROMPTS):
            marked = await Marks(client, key).find(waited=_OVERDUE_MILLISECONDS)
            overdue.update(marked.names)
        if overdue:
            advice = f"{len(overdue):,} have waited over a minute to be archived. Check that an archiver is running."
            findings.append(Finding("Conversations", "problem", advice))
    except StoreUnavailable as error:
        findings.append(Finding("Redis", "problem", str(error)))
    finally:
        await client.close()
    return findings


async def _examine_shard(client: RedisClient, primary: Server, *, has_archive: bool, wanted: int) -> list[Finding]:
    """Examines a primary, and its replicas too, since a failover puts their settings in force."""
    findings = []
    copies = 0
    # The replicas are added once the primary has named them.
    servers = [primary]
    for server in servers:
        subject = f"Redis {'primary' if server is primary else 'replica'} {describe(server)}"
        try:
            findings += [Finding(subject, "problem", text) for text in await missing_permissions(server, client.ask)]
            facts = await _facts_of(client, server)
        except (exceptions.ConnectionError, exceptions.TimeoutError, OSError) as error:
            findings.append(Finding(subject, "problem", f"It cannot be reached: {error}"))
            continue
        except exceptions.RedisError as error:
            findings.append(Finding(subject, "problem", f"INFO failed, and an archive needs it too: {error}"))
            continue
        if server is primary:
            servers += _replicas_in(facts)
            copies = len(servers) - 1
        can_fail_over = bool(client.url.primary_name) or facts.get("cluster_enabled") == "1"
        advice = [
            _on_eviction(facts["maxmemory_policy"], has_archive),
            *_on_persistence(facts, has_archive),
            *_on_replicas(facts, copies, wanted, can_fail_over),
            *_on_cluster(facts),
        ]
        findings += [Finding(subject, *each) for each in advice]
    return findings


def _replicas_in(facts: Mapping[str, str]) -> Iterator[Server]:
    for index in range(int(facts["connected_slaves"])):
        replica = dict(pair.split("=") for pair in facts[f"slave{index}"].split(","))
        yield replica["ip"], int(replica["port"])


async def _facts_of(client: RedisClient, server: Server) -> dict[str, str]:
    lines = (await client.ask(server, ("INFO",))).decode().splitlines()
    facts = dict(line.split(":", 1) for line in lines if ":" in line)
    # Hosted services often withhold CONFIG.
    with suppress(exceptions.ResponseError):
        settings = as_dict(await client.ask(server, ("CONFIG", "GET", *_SETTINGS)))
        facts |= {name: value.decode() for name, value in settings.items()}
    return facts


def _on_persistence(facts: Mapping[str, str], has_archive: bool) -> Iterator[Advice]:
    if facts["aof_enabled"] != "1" and has_archive:
        yield "warning", "A restart loses queued tool results, and writes made behind the archive. Set appendonly yes."
    elif facts["aof_enabled"] != "1":
        yield "problem", "A restart loses all since the last snapshot. Set appendonly yes, or add an archive."
    elif facts.get("appendfsync") == "no":
        yield "warning", "With appendfsync no, a power cut loses about 30 seconds. Set it to everysec or always."
    else:
        yield "ok", "appendonly is on."
    if "appendfsync" not in facts:
        yield "warning", "CONFIG GET is not allowed. Check appendfsync, min-replicas-* and cluster-* with your host."


def _on_eviction(policy: str, has_archive: bool) -> Advice:
    if policy == "noeviction":
        return "ok", "maxmemory-policy is noeviction."
    takes_any_key = policy.startswith("allkeys")
    if has_archive and takes_any_key:
        lost = "queued tool results, and writes made behind the archive"
        return "warning", f"maxmemory-policy {policy} can evict {lost}. Set it to volatile-lru."
    if has_archive:
        return "ok", f"maxmemory-policy {policy} evicts no conversation that the archive cannot restore."
    cure = "Set it to noeviction, or add an archive."
    if takes_any_key:
        return "problem", f"maxmemory-policy {policy} can evict the only copy of a conversation. {cure}"
    return "warning", f"maxmemory-policy {policy} can evict conversations that have a ttl or a retention. {cure}"


def _on_replicas(facts: Mapping[str, str], copies: int, wanted: int, can_fail_over: bool) -> Iterator[Advice]:
    least = int(facts.get("min-replicas-to-write", 0))
    lag = int(facts.get("min-replicas-max-lag", 0))
    if copies < wanted:
        yield "problem", f"Writes wait for {wanted} replicas, and {copies} are connected. Add some, or lower replicas=."
    if copies < least and lag:
        yield "problem", f"min-replicas-to-write is {least} with {copies} connected, so writes fail. Add a replica."
    elif not copies:
        if can_fail_over:
            yield "warning", "It has no replica to fail over to. Add one."
    elif "min-replicas-to-write" not in facts:
        return
    elif not least:
        yield "warning", "A primary that is cut off takes writes that a failover loses. Set min-replicas-to-write 1."
    elif not 0 < lag <= _MOST_REPLICA_LAG:
        yield "warning", f"min-replicas-max-lag {lag} lets a cut-off primary take writes for long. Set it to 2 to 10."
    else:
        yield "ok", f"A primary that is cut off stops taking writes within {lag} seconds."


def _on_cluster(facts: Mapping[str, str]) -> Iterator[Advice]:
    if facts.get("cluster_enabled") != "1" or "cluster-node-timeout" not in facts:
        return
    milliseconds = int(facts["cluster-node-timeout"])
    cure = f"Set it to {_LEAST_NODE_TIMEOUT} to {_MOST_NODE_TIMEOUT}."
    if milliseconds < _LEAST_NODE_TIMEOUT:
        yield "warning", f"cluster-node-timeout is {milliseconds}, so a pause causes a failover. {cure}"
    elif milliseconds > _MOST_NODE_TIMEOUT:
        risk = "calls fail for that long before a failover"
        yield "warning", f"cluster-node-timeout is {milliseconds}, so {risk}. {cure}"
    else:
        yield "ok", f"cluster-node-timeout is {milliseconds}."
    if facts["cluster-require-full-coverage"] == "yes":
        yield "warning", "One lost shard stops all the others. Set cluster-require-full-coverage no."


async def _examine_database(url: str) -> list[Finding]:
    database = open_database(url, _TIMEOUT)
    advice = [_NO_TABLES]
    try:
        if database.exists():
            advice = await database.transact(lambda connection: list(_on_database(connection)), migrates=False)
    except StoreUnavailable as error:
        advice = [("problem", str(error))]
    finally:
        await database.close()
    return [Finding(database.title, *each) for each in advice]


def _on_database(connection: Connection) -> Iterator[Advice]:
    revision = revision_of(connection)
    if revision == REVISION:
        missing = sorted(set(metadata.tables) - set(inspect(connection).get_table_names()))
        if missing:
            yield "problem", f"It lacks the tables {', '.join(missing)}. Restore them from a backup."
        else:
            yield "ok", f"The tables are at revision {REVISION}."
    elif revision is None:
        yield _NO_TABLES
    else:
        yield "problem", f"The tables are at revision {revision}, and this ctxwire knows {REVISION}. Upgrade ctxwire."
    if connection.dialect.name == "postgresql":
        for setting in ("fsync", "synchronous_commit"):
            if connection.scalar(text("SELECT current_setting(:name)"), {"name": setting}) == "off":
                yield "problem", f"With {setting} off, a crash loses what Redis has let go. Set it to on."
        if connection.scalar(text("SELECT current_setting('transaction_read_only')")) == "on":
            yield "problem", "It is read-only. Use the primary's URL."

"""The faults. Each takes the rig and a seeded Random, and brings back what it took down."""

import time

from benchmarks.faults.workload import LONG, MARK, USER
from ctxwire.model.identity import DEFAULT_TENANT, Address
from ctxwire.storage.names import conversation_name
from ctxwire.storage.redis.keys import bucket_of
from tests.support.keys import evict_keys


def drop_replies(rig, chance):
    # Those of writes, and then those of any script, which may be the archiver's.
    rig.proxies.markers += [MARK.encode()] * chance.randint(3, 8) + [b"EVAL"] * chance.randint(3, 8)


def kill_writer(rig, chance):
    number = chance.randrange(len(rig.writers))
    rig.writers[number].kill()
    rig.writers[number].wait()
    rig.writers[number] = rig.start_writer(number)
    rig.writers[number].stdout.readline()


def kill_archiver(rig, chance):
    rig.archiver.kill()
    rig.archiver.wait()
    rig.start_archiver()


def flush_scripts(rig, chance):
    for primary in rig.primaries():
        primary.call("SCRIPT", "FLUSH")


def restart_redis(rig, chance):
    primary = _busy_primary(rig, chance)
    primary.kill()
    primary.start()


def evict_expiring(rig, chance):
    _evict(rig, chance, "volatile-lru")


def evict_any(rig, chance):
    _evict(rig, chance, "allkeys-random")


def _evict(rig, chance, policy):
    # Several times, so that some keys go while their conversation is being restored.
    for primary in rig.primaries() * 3:
        primary.call("CONFIG", "SET", "maxmemory-policy", policy)
        rig.evicted += evict_keys(primary, chance.randint(5, 200))
        time.sleep(chance.uniform(0, 0.1))


def fail_over(rig, chance):
    primary = _busy_primary(rig, chance)
    # On loopback a replica is never behind, and a failover would lose nothing in any mode.
    rig.proxies.lagging = primary.port
    time.sleep(chance.uniform(0.1, 0.3))
    primary.kill()
    rig.proxies.lagging = None
    rig.redis.replace(primary)


def move_slot(rig, chance):
    pause = chance.uniform(0.2, 0.6)
    rig.redis.move_slot(_busy_slot(rig, chance), midway=lambda: time.sleep(pause))


def stop_postgres(rig, chance):
    rig.postgres.stop()
    time.sleep(chance.uniform(0.3, 1.5))
    rig.postgres.start()


def stop_both(rig, chance):
    """Redis restarts with a backlog that could not be archived, and comes back before PostgreSQL does."""
    rig.postgres.stop()
    time.sleep(chance.uniform(0.2, 0.8))
    restart_redis(rig, chance)
    time.sleep(chance.uniform(0.2, 0.8))
    rig.postgres.start()


def _busy_slot(rig, chance):
    address = Address(DEFAULT_TENANT, USER, None, None, chance.choice(LONG))
    return rig.redis.slot(bucket_of(conversation_name(address)))


def _busy_primary(rig, chance):
    return rig.redis.owner(_busy_slot(rig, chance)) if rig.plan.topology == "cluster" else rig.primaries()[0]

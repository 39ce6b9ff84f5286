"""Saves and loads what a store holds, as text that any version of its server takes."""

import base64
import json
import sqlite3
from contextlib import closing

from ctxwire import Keyring

# The store's clock while the data was made: 2025-01-01.
NOW = 1_735_689_600
OWNER = {"user_id": "爱丽丝", "tenant_id": "acme", "app_id": "shop", "scenario_id": "returns"}
KEYRING = Keyring({"k1": "only for the fixtures of stored data"})


def as_json(value):
    return json.dumps(value, ensure_ascii=False, indent=1) + "\n"


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        return "".join(f"{statement}\n" for statement in connection.iterdump())


def load_sqlite(path, dump):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(dump)


def dump_redis(server):
    """With no expiry, since the deadlines that count are in the values."""
    with server.client() as client:
        readers = {
            "string": client.get,
            "list": lambda key: client.lrange(key, 0, -1),
            "hash": client.hgetall,
            "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
            "stream": lambda key: {
                "entries": dict(client.xrange(key)),
                "groups": {group["name"]: group["last-delivered-id"] for group in client.xinfo_groups(key)},
            },
        }
        kinds = {key: client.type(key).decode() for key in sorted(client.keys())}
        keys = {key: {kind: readers[kind](key)} for key, kind in kinds.items()}
    return as_json(_as_text(keys))


def load_redis(client, dump):
    keys = json.loads(dump, object_hook=lambda one: base64.b64decode(one["base64"]) if "base64" in one else one)
    for key, typed in keys.items():
        match typed:
            case {"string": value}:
                client.set(key, value)
            case {"list": values}:
                client.rpush(key, *values)
            case {"hash": fields}:
                client.hset(key, mapping=fields)
            case {"zset": scores}:
                client.zadd(key, scores)
            case {"stream": stream}:
                for place, fields in stream["entries"].items():
                    client.xadd(key, fields, id=place)
                for group, last_delivered in stream["groups"].items():
                    client.xgroup_create(key, group, last_delivered)
            case _:
                raise ValueError(f"{key} has an unknown type.")


def _as_text(value):
    if isinstance(value, dict):
        return {_as_text(name): _as_text(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}

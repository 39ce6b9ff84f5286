"""Looks at the keys in a Redis."""

import re

_OF_A_CONVERSATION = re.compile(r"ctxwire:1:\{\d+\}:[\w-]{22}:[\w-]{22}:(?!ticket)\w+")


def conversation_keys(server):
    """The parts of conversations, without the keys that all share. A ticket is no part: it holds only a time."""
    return [key for key in server.call("KEYS", "*") if _OF_A_CONVERSATION.fullmatch(key)]


def evict_keys(server, count):
    """Lowers maxmemory until the server's own policy has evicted so many keys, or has none left to take."""

    def figure(section, name):
        return int(re.search(rf"^{name}:(\d+)", server.call("INFO", section), re.MULTILINE)[1])

    before = figure("stats", "evicted_keys")
    limit = figure("memory", "used_memory")
    while limit > 0 and figure("stats", "evicted_keys") < before + count:
        server.call("CONFIG", "SET", "maxmemory", limit)
        limit -= 500 + limit // 500
    server.call("CONFIG", "SET", "maxmemory", 0)
    return figure("stats", "evicted_keys") - before

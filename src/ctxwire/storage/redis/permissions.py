"""The commands that ctxwire needs of Redis, and what to say when its user may not run one."""

import re
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

from redis import exceptions

from ctxwire.storage.redis.keys import PREFIX, key_in
from ctxwire.storage.redis.topology import Ask
from ctxwire.storage.redis.url import Server

# A command's name, and the word after it where that may be a subcommand.
Command = tuple[str, ...]

# Those that are sent from Python. HELLO needs no permission, and without CLUSTER SLOTS nothing gets this far.
SENT_DIRECTLY = (
    *("EVAL", "EVALSHA", "DBSIZE", "SCAN", "SET", "WAIT"),
    *("DEL", "EXISTS", "HGET", "HMGET", "LRANGE", "XLEN", "XRANGE", "ZCARD", "ZRANGE", "ZRANGEBYSCORE"),
    *("ZRANDMEMBER", "ZREM"),
)

# A word in capitals as a function's first argument. Not only redis.call(), since scripts pass commands to helpers.
_CALL = re.compile(r"""(?P<function>[\w.]+)\(\s*['"](?P<name>[A-Z]+)['"](?:\s*,\s*['"](?P<second>[A-Z]+)['"])?""")
_REFUSED_IN_SCRIPT = re.compile(r"(user executing the script can't run|ACL failure in script).*user_script:(\d+)")
_SCRIPTS = resources.files("ctxwire.storage.redis") / "lua"


def needed_commands() -> dict[Command, bool]:
    """Returns each command, and whether it surely is one. What a script passes to a helper may be any word."""
    needed: dict[Command, bool] = {(name,): True for name in SENT_DIRECTLY}
    for source in _sources(_SCRIPTS):
        for call in _CALL.finditer(source):
            command = tuple(filter(None, [call["name"], call["second"]]))
            is_sure = call["function"] in ("redis.call", "redis.pcall")
            needed[command] = is_sure or needed.get(command, False)
    return needed


async def missing_permissions(server: Server, ask: Ask) -> list[str]:
    """Asks the server what this user may run, without running any of it. Returns each problem with its cure."""
    needed = needed_commands()
    commands = sorted(needed)
    script = (_SCRIPTS / "permissions.lua").read_text("utf-8")
    try:
        has_keys, answers = await ask(server, ("EVAL", script, 0, key_in(0, "doctor"), *map(" ".join, commands)))
    except exceptions.NoPermissionError:
        return [_refusal(["EVAL"])]
    except exceptions.ResponseError as error:
        return [f"It does not run a script that checks the user's permissions: {error}"]
    if not has_keys:
        return [f"The Redis user may not use ctxwire's keys. Allow them with ACL SETUSER <user> ~{PREFIX}*"]

    answered = list(zip(commands, answers, strict=True))
    refused = {command[0] for command, answer in answered if answer == b"refused"}
    unknown = {command[0] for command, answer in answered if answer == b"unknown" and needed[command]}
    problems = []
    if refused:
        problems.append(_refusal(sorted(refused)))
    if unknown:
        problems.append(f"It lacks {', '.join(sorted(unknown))}, which ctxwire needs. Undo any rename-command.")
    return problems


def explained(error: exceptions.ResponseError, source: str) -> exceptions.ResponseError:
    """Returns the error of the script `source`, with the cause and the cure if its user may not run a command.

    Redis 7.0 gives only the number of the line.
    """
    refused = _REFUSED_IN_SCRIPT.search(str(error))
    if refused is None:
        return error
    line = source.split("\n")[int(refused[2]) - 1]
    names = [call["name"] for call in _CALL.finditer(line)]
    cause = _refusal(names) if names else "The Redis user may not run a command that ctxwire needs."
    return exceptions.NoPermissionError(f"{cause} (`ctxwire doctor` lists all that it lacks.)")


def _refusal(names: list[str]) -> str:
    rules = " ".join(f"+{name.lower()}" for name in names)
    return f"The Redis user may not run {', '.join(names)}, which ctxwire needs. Run ACL SETUSER <user> {rules}"


def _sources(folder: Traversable) -> Iterator[str]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _sources(entry)
        elif entry.name.endswith(".lua"):
            yield entry.read_text("utf-8")

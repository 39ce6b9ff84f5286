import re
from pathlib import Path

import pytest
from redis import exceptions

from ctxwire import Store, StoreUnavailable, storage
from ctxwire.storage.doctor import examine
from ctxwire.storage.redis.permissions import explained, needed_commands
from tests.support.chat import contents, user
from tests.support.deployments import RedisServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("acl"), "--appendonly", "yes") as server:
        yield server


def url_with(server, *rules):
    server.call("ACL", "SETUSER", "app", "reset", "on", ">secret", *rules)
    return f"redis://app:secret@{server.address}"


async def problems(url):
    findings = await examine(url, None, 0)
    return [finding.text for finding in findings if finding.level == "problem" and "primary" in finding.subject]


@pytest.mark.parametrize(
    ("rules", "cause", "cure"),
    [
        ("~* +@all -time", "may not run TIME,", "+time"),
        ("~* +@all -xgroup|create -scan -rpush", "may not run RPUSH, SCAN, XGROUP,", "+rpush +scan +xgroup"),
        ("~* +@all -eval", "may not run EVAL,", "+eval"),
        ("~other:* +@all", "may not use ctxwire's keys", "~ctxwire:1:*"),
    ],
)
async def test_the_doctor_names_what_the_user_lacks_and_its_cure_works(server, rules, cause, cure):
    url = url_with(server, *rules.split())
    changes = server.call("INFO", "persistence")
    [problem] = await problems(url)
    assert cause in problem
    assert problem.endswith(f"ACL SETUSER <user> {cure}")
    assert re.search(r"rdb_changes_since_last_save:\d+\r", changes)[0] in server.call("INFO", "persistence")

    server.call("ACL", "SETUSER", "app", *cure.split())
    assert await problems(url) == []


async def test_a_user_with_only_what_the_doctor_asks_for_can_work(server, sqlite_url):
    url = url_with(server, "~ctxwire:*", "+eval")
    refusal = (await problems(url))[0]
    server.call("ACL", "SETUSER", "app", *refusal.partition("<user>")[2].split())
    assert await problems(url) == []
    async with Store.from_url(url, archive=sqlite_url, timeout=30) as store:
        conversation = store.conversation("c1", user_id="alice")
        async with conversation.turn():
            await conversation.append(user("hi"))
        assert await contents(conversation) == ["hi"]
        await store.erase_user(user_id="alice")
        assert await conversation.version() == 0


async def test_the_doctor_names_a_command_that_was_renamed(tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes", "--rename-command", "TIME", "") as server:
        assert await problems(server.url) == ["It lacks TIME, which ctxwire needs. Undo any rename-command."]


def test_a_scripts_refusal_is_given_its_command_and_the_cure(server):
    url_with(server, "~*", "+@all", "-time")
    source = "#!lua flags=no-writes\nlocal unused = redis.call('PING')\nreturn redis.call('TIME')"
    with server.client(username="app", password="secret") as client, pytest.raises(exceptions.ResponseError) as refusal:
        client.eval(source, 0)
    assert re.search(r"may not run TIME, .* ACL SETUSER <user> \+time", str(explained(refusal.value, source)))


async def test_a_stores_error_names_the_command_that_a_script_may_not_run(server):
    async with Store.from_url(url_with(server, "~*", "+@all", "-time"), timeout=30) as store:
        with pytest.raises(StoreUnavailable, match=r"may not run TIME, .* ACL SETUSER <user> \+time"):
            await store.conversation("c1", user_id="alice").append(user("hi"))


def test_every_command_in_the_source_is_checked(server):
    files = [path for path in Path(storage.__file__).parent.rglob("*") if path.suffix in (".py", ".lua")]
    text = "".join(path.read_text() for path in files if "sql" not in path.parts)
    words = set(re.findall(r"""['"]([A-Z]{3,})['"]""", text))
    commands = {word for word in words if server.call("COMMAND", "INFO", word) != [None]}
    checked = {command[0] for command in needed_commands()}
    # The first two find the servers, only the doctor sends the third, and a store can do without the last.
    assert commands - checked == {"HELLO", "CLUSTER", "CONFIG", "ROLE"}

import asyncio
import signal
import subprocess
import sys

import httpx
import pytest
from typer.testing import CliRunner

from ctxwire import CtxwireError, Store
from ctxwire.cli import app
from tests.support.archives import count_rows, run_sql
from tests.support.chat import alice, everything, fill, user
from tests.support.deployments import RedisServer, Sentinel
from tests.support.servers import free_port, wait_until


@pytest.fixture
def urls(redis_url, sqlite_url, monkeypatch):
    monkeypatch.setenv("CTXWIRE_STORE", redis_url)
    monkeypatch.setenv("CTXWIRE_ARCHIVE", sqlite_url)
    return {"url": redis_url, "archive": sqlite_url, "write_through": False, "archiver": False}


async def ctxwire(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, app, list(map(str, arguments)), catch_exceptions=False)


async def test_the_archiver_takes_old_and_new_writes_and_stops_cleanly(urls, conversation, sqlite_url):
    async with Store.from_url(urls["url"]) as before_the_archive:
        await alice(before_the_archive, "old").append(user("a"))
    await conversation.append(user("b"))
    command = [sys.executable, "-m", "ctxwire", "archive", "--metrics-listen", listen := f"127.0.0.1:{free_port()}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as archiver:
        try:
            wait_until(lambda: count_rows(sqlite_url).get("entries") == 2 or archiver.poll() is not None)
            assert archiver.poll() is None, archiver.stderr.read()
            assert "ctxwire_archive_lag_seconds " in httpx.get(f"http://{listen}/metrics", trust_env=False).text
            await conversation.append(user("c"))
        finally:
            archiver.send_signal(signal.SIGTERM)
        assert (archiver.wait(), archiver.stderr.read()) == (0, "Archiving. Stop with Ctrl-C.\n")
    assert count_rows(sqlite_url)["entries"] == 3


async def test_one_pass_applies_a_rule_from_the_working_folder(store, clock, tmp_path, monkeypatch):
    clock.advance(hours=-100)
    for name in "complaint", "chat":
        await alice(store, name).append(user("a"))
    (tmp_path / "rules.py").write_text("async def keep(c):\n    return 'forever' if c.id == 'complaint' else 2")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    for rule, deleted in ("rules:keep", "1 conversation "), ("0", "0 conversations"):
        assert f"Deleted {deleted}" in (await ctxwire("archive", "--once", "--retention", rule)).output


@pytest.mark.parametrize("command", ["export --user bob", "erase --user bob --all"])
async def test_a_user_of_another_tenant_is_not_passed_over_in_silence(store, command):
    await store.conversation("c1", user_id="bob", tenant_id="acme").append(user("a"))
    await store.flush()
    assert "of the tenant 'default'. `ctxwire show`" in (await ctxwire(*command.split())).output
    found = (await ctxwire(*command.split(), "--tenant", "acme")).output
    assert ("1 conversation" in found, "--tenant" in found) == (True, False)


async def test_export_erase_and_import(store, conversation, tmp_path):
    for name in "c1", "c2", "c3":
        await fill(alice(store, name))
    before, file = await everything(conversation), tmp_path / "saved.jsonl"
    # As an editor on Windows saves it.
    file.write_text((await ctxwire("export", "--user", "alice")).stdout, "utf-8-sig", newline="\r\n")
    assert "Erased 1 conversation from" in (await ctxwire("erase", "--user", "alice", "--conversation", "c2")).output
    assert "Erased 2 conversations" in (await ctxwire("erase", "--user", "alice", "--all")).output
    assert (await ctxwire("import", file)).output == "Imported 3 conversations.\n"
    assert await everything(conversation) == before

    file.write_text("{}", "utf-16")
    with pytest.raises(CtxwireError, match="not UTF-8"):
        await ctxwire("import", file)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("erase --user alice", "either --conversation"),
        ("erase --user alice --all --app shop", "either --conversation"),
        ("archive --retention a-while", "whole days"),
        ("archive --retention missing:rule", "Could not load"),
    ],
)
async def test_wrong_arguments_say_what_to_do(urls, arguments, cause):
    with pytest.raises(CtxwireError, match=cause):
        await ctxwire(*arguments.split())


async def test_the_doctor_passes_a_sound_deployment_and_finds_each_fault(tmp_path, sqlite_url):
    async def doctor(*arguments):
        done = await ctxwire("doctor", "--store", servers.url, "--archive", sqlite_url, *arguments)
        return done.exit_code, [line.split(maxsplit=1) for line in done.output.splitlines() if line.startswith("  ")]

    sound = "--appendonly yes --min-replicas-to-write 1 --min-replicas-max-lag 5"
    with Sentinel(tmp_path, *sound.split()) as servers:
        assert ["warning" in line for line in (await doctor())[1]] == [True] + [False] * 6
        await ctxwire("archive", "--once", "--store", servers.url, "--archive", sqlite_url)
        code, lines = await doctor()
        assert (code, {level for level, _ in lines}) == (0, {"ok"})

        for server, setting, wrong, right, expected, advice in [
            (servers.replica(), "maxmemory-policy", "allkeys-lru", "noeviction", "warning", "Set it to volatile-lru"),
            (servers.primary(), "appendfsync", "no", "everysec", "warning", "everysec or always"),
            (servers.primary(), "min-replicas-to-write", 0, 1, "warning", "Set min-replicas-to-write 1"),
            (servers.primary(), "min-replicas-to-write", 2, 1, "problem", "so writes fail"),
            (servers.primary(), "min-replicas-max-lag", 60, 5, "warning", "2 to 10"),
        ]:
            server.call("CONFIG", "SET", setting, wrong)
            code, lines = await doctor()
            [(level, text)] = [line for line in lines if line[0] != "ok"]
            assert (code, level, advice in text) == (expected == "problem", expected, True)
            server.call("CONFIG", "SET", setting, right)

        assert (await doctor("--replicas", 2))[0] == 1
        run_sql(sqlite_url, "UPDATE ctxwire_revision SET version_num = '99'")
        assert "revision 99" in (await doctor())[1][0][1]


async def test_the_doctor_on_a_cluster_and_postgres(cluster_url, cluster, postgres_url):
    waiting = "ctxwire:1:{0}:unarchived"
    cluster.owner(cluster.slot(waiting)).call("ZADD", waiting, 1, "long:ago")
    output = (await ctxwire("doctor", "--store", cluster_url, "--archive", postgres_url)).output
    for advice in "2000 to 5000", "cluster-require-full-coverage no", "no replica", "appendonly yes":
        assert output.count(advice) == 3
    assert "With fsync off" in output
    assert "1 have waited over a minute" in output


async def test_the_doctor_without_config_or_without_a_server(tmp_path):
    with RedisServer(tmp_path, "--rename-command", "CONFIG", "") as server:
        done = await ctxwire("doctor", "--store", server.url)
    assert (done.exit_code, "or add an archive" in done.output, "CONFIG GET" in done.output) == (1, True, True)
    done = await ctxwire("doctor", "--store", f"redis://127.0.0.1:{free_port()}")
    assert (done.exit_code, "unavailable" in done.output) == (1, True)


@pytest.mark.parametrize("command", [["erase", "--user", "alice", "--all"], ["export"]])
async def test_a_mistyped_archive_is_refused_and_not_created(conversation, tmp_path, command):
    await conversation.append(user("a"))
    with pytest.raises(CtxwireError, match="no ctxwire tables"):
        await ctxwire(*command, "--archive", f"sqlite:///{tmp_path}/typo.db")
    assert "no ctxwire tables" in (await ctxwire("doctor", "--archive", f"sqlite:///{tmp_path}/typo.db")).output
    assert (await conversation.version(), (tmp_path / "typo.db").exists()) == (1, False)


@pytest.mark.parametrize(
    ("options", "hours", "version"), [([], 9000, 1), (["--ttl", 360_000], 99, 1), (["--ttl", 3600], 2, 0)]
)
async def test_an_import_with_no_archive_lasts_unless_it_is_given_a_ttl(
    conversation, clock, tmp_path, monkeypatch, options, hours, version
):
    await conversation.append(user("a"))
    (file := tmp_path / "saved.jsonl").write_text((await ctxwire("export")).stdout)
    monkeypatch.delenv("CTXWIRE_ARCHIVE")
    url = f"sqlite:///{tmp_path}/alone.db"
    await ctxwire("import", file, "--store", url, *options)
    clock.advance(hours=hours)
    async with Store.from_url(url, clock=clock) as alone:
        assert await alice(alone).version() == version


async def test_the_doctor_names_a_missing_table(conversation, sqlite_url):
    await conversation.append(user("a"))
    run_sql(sqlite_url, "DROP TABLE ctxwire_swept")
    done = await ctxwire("doctor")
    assert (done.exit_code, "lacks the tables ctxwire_swept" in done.output) == (1, True)


@pytest.mark.parametrize(("policy", "code"), [("volatile-lru", 0), ("allkeys-lru", 1)])
async def test_the_doctor_on_eviction_with_no_archive(tmp_path, policy, code):
    with RedisServer(tmp_path, "--appendonly", "yes", "--maxmemory-policy", policy) as server:
        done = await ctxwire("doctor", "--store", server.url)
    assert (done.exit_code, "Set it to noeviction, or add an archive" in done.output) == (code, True)


async def test_reindex_lists_what_a_process_left_out_of_the_directory(store, conversation, raw_redis, redis_url):
    await conversation.append(user("a"))
    for key in raw_redis.keys("*:directory"):
        raw_redis.zremrangebylex(key, "[#", "+")
    assert "1 conversation" in (await ctxwire("reindex")).output
    async with Store.from_url(redis_url) as alone:
        assert len((await alone.conversations(user_id="alice")).items) == 1

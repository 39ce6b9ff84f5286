import json
import os
import re
import signal
import subprocess
import sys

import pytest

from ctxwire import InvalidInput
from ctxwire.cli.demo.replay import read_recordings
from tests.support.chat import assistant, calling, orders, result, user
from tests.support.servers import accepts_connections, free_port, wait_until

DEMO = [sys.executable, "-P", "-m", "ctxwire", "demo"]
RECORDED = [
    [
        {"role": "system", "content": "rule " * 3000},
        user("行李丢了\u2028"),
        calling("x"),
        result("x", "a"),
        assistant("ok"),
    ],
    [user("all orders"), calling("x"), result("x", json.dumps(orders())), calling("x"), result("x", ""), user("bye")],
]
LINES = [json.dumps(messages, ensure_ascii=False) for messages in RECORDED]


def demo(folder, *options, **environment):
    return subprocess.run([*DEMO, *options], cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def stopped_chat(folder, stop, *options):
    """Chats, sends the signal, and sees that no process outlives the demo. Returns what it printed until then."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen([*DEMO, "--chat", *options], cwd=folder, env=environment, text=True, **pipes) as process:
        print("Do you accept Alipay?", file=process.stdin, flush=True)
        printed = ""
        while "We accept credit cards" not in printed:
            line = process.stdout.readline()
            assert line, printed + process.stderr.read()
            printed += line
        ports = {int(port) for port in re.findall(r"(?:127\.0\.0\.1:|port )(\d+)", printed)}
        assert len(ports) == 8
        assert all(map(accepts_connections, ports))
        process.send_signal(stop)
        assert "Traceback" not in process.stdout.read()
        assert not process.stderr.read().strip()
    wait_until(lambda: not any(map(accepts_connections, ports)))
    return printed


def assert_replayed(printed):
    assert "2 of 2 conversations came back from the store unchanged" in printed
    assert all(f"by {service}" in printed for service in ("dialogue", "inference", "orders"))
    assert "FAILED" not in printed


# Each start of the demo takes seven processes, so each of these tests shows several things.
def test_the_demo_passes_on_a_private_redis_chats_and_leaves_nothing_after_ctrl_c(tmp_path):
    printed = stopped_chat(tmp_path, signal.SIGINT)
    assert "Store: Redis, a private redis-server" in printed
    assert "All 17 checks passed" in printed
    assert "I am no language model" in printed
    assert not list(tmp_path.iterdir())


def test_recordings_come_back_unchanged_from_redis_and_no_process_outlives_a_killed_demo(tmp_path):
    (tmp_path / "recorded.jsonl").write_text("\n".join(LINES), "utf-8")
    assert_replayed(stopped_chat(tmp_path, signal.SIGKILL, "--replay", "recorded.jsonl"))


def test_recordings_come_back_unchanged_from_a_given_sqlite_file(tmp_path, sqlite_url):
    (tmp_path / "recorded.jsonl").write_text("\n".join(LINES), "utf-8")
    done = demo(tmp_path, "--check", "--replay", "recorded.jsonl", "--store", sqlite_url)
    assert done.returncode == 0
    assert_replayed(done.stdout)


def test_a_given_redis_is_used_and_a_failed_check_fails_the_run(tmp_path, redis_url, raw_redis):
    # Python imports this module at start-up, in the demo and in each service.
    (tmp_path / "sitecustomize.py").write_text(
        "import ctxwire\nctxwire.Message.body = property(lambda message: {**message.shared_body, 'content': 'garbled'})"
    )
    (tmp_path / "recorded.jsonl").write_text(LINES[1], "utf-8")
    done = demo(tmp_path, "--check", "--replay", "recorded.jsonl", "--store", redis_url, PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    assert "FAILED: 0 of 1 conversations" in done.stdout
    assert raw_redis.keys("*:log")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--store", f"redis://127.0.0.1:{free_port()}"], "Check the URL and the server"),
        (["--store", "sqlite://"], "in-memory"),
        (["--replay", "absent.jsonl"], "No such file"),
        (["--model-url", "localhost:8000"], "base URL"),
    ],
    ids=["dead", "memory", "file", "model"],
)
def test_a_mistake_is_one_line(tmp_path, options, cause):
    done = demo(tmp_path, *options)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert cause in line


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\n\n" + " \n\t\n".join(LINES),
        "\n".join(json.dumps({"id": 1, "messages": messages}) for messages in RECORDED),
    ],
    ids=["bom-crlf", "blank-lines", "objects"],
)
def test_a_recording_is_read_as_people_save_it(tmp_path, text):
    (path := tmp_path / "recorded.jsonl").write_bytes(text.encode())
    assert list(read_recordings(path).values()) == RECORDED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no conversation"),
        (LINES[0].encode("utf-16"), "Save it as UTF-8"),
        (f"{LINES[0]}\n{LINES[1][:50]}".encode(), "line 2: Not JSON"),
        (json.dumps(user("hi")).encode(), "line 1: Each line must be one conversation"),
        (b'[{"role": "human", "content": "hi"}]', "line 1: A message's role"),
    ],
    ids=range(5),
)
def test_a_wrong_recording_names_its_line_and_cause(tmp_path, content, cause):
    (path := tmp_path / "recorded.jsonl").write_bytes(content)
    with pytest.raises(InvalidInput, match=cause):
        read_recordings(path)

import json
import queue
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.chat import assistant, user
from tests.support.servers import server_sent


def test_a_reply_is_written_line_by_line_followed_and_stopped(client):
    lines = queue.Queue()
    lines.put(b'{"chunk": "one ", "metadata": {"a": 1}}\r\n\n{"chu')
    lines.put(b'nk": {"choices": [{"delta": {"content": "two"}}]}}\n')
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(client.post, "/conversation/reply", content=iter(lines.get, None))
        try:
            with client.stream("GET", "/conversation/events") as response:
                events = server_sent(response)
                said = ""
                while said != "one two":
                    chunk = next(events)
                    said += chunk.data["text"]
            assert client.post("/conversation/stop").json() == {"stopped": True}
        finally:
            lines.put(None)
    assert writing.result().json() == {"stopped": True, "stored": {"version": 1, "replayed": False, "tool_calls": []}}
    message, end = server_sent(client.get("/conversation/events?until_idle=true", headers={"last-event-id": chunk.id}))
    assert (message.data["message"], end.kind) == (assistant("one two"), "end")
    assert message.data["entry"]["metadata"].items() >= {"a": 1, "incomplete": True}.items()


def test_a_wrong_line_is_refused_and_what_came_before_is_kept(client):
    refused = client.post("/conversation/reply", content=json.dumps({"chunk": "half"}) + "\nnot JSON")
    assert (refused.status_code, "A line" in refused.json()["detail"]) == (httpx.codes.BAD_REQUEST, True)
    assert client.get("/conversation/messages").json()["entries"][0]["metadata"] == {"incomplete": True}
    assert client.get("/conversation/events?after=x").status_code == 400


def test_titles_labels_and_earlier_answers(client):
    client.post("/conversation/messages", json={"messages": [user("hi"), assistant("one")]})
    client.post("/conversation/messages", json={"messages": [assistant("two")], "rewind_to": 1})
    assert client.get("/conversation/answers?version=1").json()["messages"] == [assistant("one"), assistant("two")]
    client.put("/conversation/title", json={"title": "Greeting"})
    client.post("/conversation/labels", json={"add": ["a", "b"]})
    client.post("/conversation/labels", json={"remove": ["a"]})
    assert client.get("/conversation").json().items() >= {"title": "Greeting", "labels": ["b"]}.items()

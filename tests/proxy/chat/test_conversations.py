import httpx
import pytest

from tests.proxy.chat.conftest import config_for
from tests.proxy.chat.test_pipeline import CALL
from tests.proxy.support import ALICE, USAGE
from tests.support.chat import assistant, user

BOB = {"authorization": "Bearer bob-key"}


def ask(chat, path="", method="GET", login=ALICE, **query):
    return httpx.request(method, f"{chat.url}/v1/conversations{path}", headers=login, params=query)


def test_a_user_lists_reads_and_deletes_only_their_own(open_chat, model):
    old, chat = open_chat(), open_chat(conversation_id="a:b")
    old.say("hi")
    answer = chat.say("hi")
    page = ask(chat, limit=1, cursor="").json()
    rest = ask(chat, cursor=page["cursor"]).json()
    assert [one["id"] for one in page["conversations"] + rest["conversations"]] == [chat.id, old.id]
    messages = ask(chat, "/a%3Ab").json()["messages"]
    assert ([one["message"] for one in messages], messages[1]["usage"]) == ([user("hi"), assistant(answer)], USAGE)

    assert ask(chat, login=BOB).json() == {"conversations": [], "cursor": None}
    for method in "GET", "DELETE":
        assert [ask(chat, "/a:b", method, login).status_code for login in (BOB, {})] == [404, 401]
    assert [ask(chat, "/a:b", method).status_code for method in ("DELETE", "GET")] == [204, 404]
    chat.say("again")
    assert model.prompt == [user("again")]


def test_messages_come_in_pages_without_the_services_own_business(chat):
    inner = [
        {"role": "system", "content": "internal"},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "internal"},
    ]
    said = [user(str(number)) for number in range(5)]
    chat.in_store(lambda conversation: conversation.append(*said[:2], *inner, *said[2:], metadata={"a": "internal"}))
    pages = [ask(chat, f"/{chat.id}", last=3, before="").json()]
    while before := pages[0]["before"]:
        pages.insert(0, ask(chat, f"/{chat.id}", last=3, before=before).json())
    assert [one["message"] for page in pages for one in page["messages"]] == said
    assert "internal" not in str(pages)


def test_an_apps_conversation_is_apart(open_chat, model, redis_url):
    plain = open_chat(conversation_id="c")
    in_app = open_chat(config=config_for(model, redis_url, app_id="shop"), conversation_id="c")
    in_app.say("hi")
    assert [ask(chat, "/c").status_code for chat in (plain, in_app)] == [404, 200]
    assert ask(plain, "/c", app_id="shop").json()["app_id"] == "shop"


@pytest.mark.parametrize(
    ("path", "method", "query", "status"),
    [
        ("", "DELETE", {}, 405),
        ("/c", "POST", {}, 405),
        ("", "GET", {"limit": "x"}, 400),
        ("", "GET", {"cursor": "x"}, 400),
        ("/c", "GET", {"last": 5000}, 413),
        ("/c/d", "GET", {}, 400),
    ],
)
def test_a_wrong_request_is_a_problem(chat, path, method, query, status):
    assert ask(chat, path, method, **query).json()["status"] == status

import asyncio
import inspect
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import Response

from ctxwire import (
    BlockingConversation,
    BlockingQueue,
    BlockingStore,
    Conversation,
    ConversationBusy,
    InvalidInput,
    Item,
    Items,
    ResultQueue,
    Store,
    TurnLost,
    blocking,
    current_conversation,
)
from ctxwire.conversation.blocking import BlockingItems
from ctxwire.testing import signed_headers, temporary_store
from tests.support.apps import request, service
from tests.support.chat import user
from tests.support.servers import PATIENCE


@pytest.fixture
def store(open_store):
    with blocking(open_store()) as store:
        yield store


def test_every_kind_of_call_blocks(store, conversation):
    with conversation.turn():
        assert conversation.append(user("hi")).version == 1
        with conversation.reply() as reply:
            reply.add("hello")
    assert [message["content"] for message in conversation.assemble(budget=100).messages] == ["hi", "hello"]
    assert (conversation.id, len(list(store.export_lines()))) == ("c1", 1)


def test_a_blocking_conversations_items_block_too(conversation):
    items = conversation.items("mine")
    items.append(Item(user("hi"), {"own": 1}))
    assert items.read() == (1, [Item(user("hi"), {"own": 1}, 1)])


def test_it_takes_what_is_blocking_already_and_refuses_other_objects():
    store = temporary_store()
    assert blocking(blocking(store)).wrapped is store
    with pytest.raises(InvalidInput, match="not str"):
        blocking("redis://localhost")


@pytest.mark.parametrize(
    ("original", "twin"),
    [
        (Store, BlockingStore),
        (Conversation, BlockingConversation),
        (ResultQueue, BlockingQueue),
        (Items, BlockingItems),
    ],
)
def test_every_public_method_has_its_blocking_twin(original, twin):
    def public_members(cls):
        # A bound method is a class method, which makes an object and needs no twin.
        members = inspect.getmembers(cls, lambda member: not inspect.ismethod(member))
        return {name: member for name, member in members if not name.startswith("_")}

    originals = public_members(original)
    # These run their caller's code on the event loop.
    originals = {name: member for name, member in originals.items() if name not in ("respond", "live_answer")}
    twins = public_members(twin)
    assert twins.keys() == originals.keys(), f"{twin.__name__} in blocking.py needs a line for each method."
    for name, member in originals.items():
        assert isinstance(member, property) or twins[name].__wrapped__ is member


TYPED_PROGRAM = """
from typing import assert_type
from ctxwire import Appended, BlockingConversation, Document, Item, Reply, ResultQueue, Store, blocking

with blocking(Store.from_url("sqlite://")) as store:
    conversation = store.conversation("c1", user_id="alice")
    assert_type(blocking(conversation.wrapped), BlockingConversation)
    with conversation.turn(wait=1), conversation.reply() as reply:
        assert_type(reply, Reply)
        assert_type(conversation.append({"role": "user", "content": "Hi"}, key="k"), Appended)
    assert_type(conversation.documents(), list[Document])
    assert_type(conversation.items("mine").read(last=1), tuple[int, list[Item]])
    assert_type(next(store.export_lines(user_id="alice")), str)
    queue = blocking(ResultQueue(store.wrapped))
    assert_type(queue.backlog(), int)

    conversation.apend()  # error: attr-defined
    conversation.messages(last="two")  # error: arg-type
    conversation.turn(patience=1)  # error: call-arg
    store.conversation("c1")  # error: call-arg
    queue.retry(1)  # error: arg-type
    blocking("sqlite://")  # error: call-overload
"""
# Reading only the modules that the program needs saves most of mypy's time.
MYPY_CONFIG = """
[mypy]
strict = True
follow_imports = skip
[mypy-ctxwire,ctxwire.conversation.*,ctxwire.model.*]
follow_imports = silent
"""


def test_mypy_knows_the_types_and_finds_the_mistakes_in_a_users_program(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(TYPED_PROGRAM)
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    done = subprocess.run([sys.executable, "-m", "mypy", "program.py"], cwd=tmp_path, capture_output=True, text=True)
    found = re.findall(r"^program\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.M)
    lines = enumerate(TYPED_PROGRAM.splitlines(), 1)
    expected = [(str(number), line.partition("# error: ")[2]) for number, line in lines if "# error: " in line]
    assert found == expected, done.stdout + done.stderr


def test_a_turn_is_its_threads_and_fences_its_writes(conversation, rival):
    with conversation.turn(), ThreadPoolExecutor(1) as pool:
        with pytest.raises(ConversationBusy):
            pool.submit(conversation.turn().__enter__).result()
        with rival.turn(take_over=True), pytest.raises(TurnLost):
            conversation.append(user("too late"))
    assert conversation.append(user("with no turn")).version == 1


def test_threads_share_it(conversation):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: conversation.update_state("n", lambda n: n + 1, default=0), range(16)))
    assert conversation.state() == {"n": 16}
    with pytest.raises(InvalidInput, match="cannot make another"):
        conversation.update_state("n", lambda _: conversation.version())


def test_it_works_after_a_fork_as_under_gunicorn_and_celery(redis_url):
    program = f"""
import os, ctxwire
conversation = ctxwire.blocking(ctxwire.Store.from_url("{redis_url}")).conversation("c", user_id="u")
conversation.append({user("parent")})
if os.fork() == 0:
    conversation.append({user("child")})
    os._exit(0)
os.wait()
print([message.content for message in conversation.messages()])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60) == "['parent', 'child']\n"


async def test_the_middleware_releases_a_turn_that_a_plain_route_holds(keyring):
    def route(request):
        blocking(current_conversation()).hold_turn()
        return Response()

    # With so long a lease, a release that waited for the next renewal would never end.
    async with temporary_store(lease=30 * PATIENCE) as store, asyncio.timeout(PATIENCE):
        app = service(route, keyring=keyring, store=store)
        assert [(await request(app, signed_headers(keyring))).status_code for _ in range(2)] == [200, 200]

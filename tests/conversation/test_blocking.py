import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import Response

from ctxwire import ConversationBusy, InvalidInput, TurnLost, blocking, current_conversation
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

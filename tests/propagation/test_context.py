import asyncio
import sched
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import JSONResponse

from ctxwire import (
    InvalidConfig,
    InvalidInput,
    NoContext,
    bind_context,
    current_conversation,
    current_token,
    use_token,
)
from ctxwire.testing import signed_headers
from tests.support.apps import request, seen_user, service
from tests.support.chat import contents, user


def test_use_token_nests_and_restores(keyring):
    with use_token(keyring.mint("c", user_id="alice")):
        with use_token(keyring.mint("c", user_id="bob")):
            assert seen_user() == "bob"
        with use_token(None):
            assert seen_user() is None
        assert seen_user() == "alice"
    assert current_token() is None


def test_what_is_missing_is_named(keyring):
    with pytest.raises(NoContext, match="use_token"):
        current_conversation()
    with use_token(keyring.mint("c", user_id="u")), pytest.raises(InvalidConfig, match="store="):
        current_conversation()
    with pytest.raises(InvalidInput, match=r"keyring\.verify"), use_token("eyJ..."):
        pass


async def test_a_job_reaches_the_conversation_with_a_minted_token(keyring, store, conversation):
    with use_token(keyring.mint("c1", user_id="alice", actor_id="nightly", request_id="job-7"), store=store):
        await current_conversation().append(user("hello"))
    [message] = await conversation.messages()
    assert (message.actor_id, message.service, message.request_id) == ("nightly", "tests", "job-7")


async def test_bind_context_carries_the_token_into_threads_and_later_jobs(keyring):
    scheduler, scheduled = sched.scheduler(), []

    async def endpoint(request):
        scheduler.enter(0, 1, bind_context(lambda: scheduled.append(seen_user())))
        return JSONResponse(
            [
                pool.submit(bind_context(seen_user)).result(),
                await asyncio.get_running_loop().run_in_executor(pool, bind_context(seen_user)),
                await asyncio.to_thread(seen_user),
                pool.submit(seen_user).result(),
            ]
        )

    with ThreadPoolExecutor(1) as pool:
        response = await request(service(endpoint, keyring=keyring), signed_headers(keyring, user_id="alice"))
    scheduler.run()
    assert response.json() == ["alice", "alice", "alice", None]
    assert scheduled == ["alice"]


async def test_a_bound_task_writes_after_its_request_and_turn_have_ended(keyring, store, conversation):
    request_over, tasks = asyncio.Event(), []

    async def follow_up():
        await request_over.wait()
        await current_conversation().append(user("later"))

    async def endpoint(request):
        await current_conversation().hold_turn()
        tasks.append(asyncio.create_task(bind_context(follow_up)()))
        return JSONResponse(None)

    await request(service(endpoint, keyring=keyring, store=store), signed_headers(keyring, "c1", user_id="alice"))
    request_over.set()
    await tasks[0]
    assert await contents(conversation) == ["later"]


async def test_a_worker_started_in_one_users_request_never_serves_another_under_that_token(keyring):
    jobs, workers = asyncio.Queue(), []

    async def work():
        while True:
            job, outcome = await jobs.get()
            outcome.set_result(job())

    async def run_in_worker(job):
        jobs.put_nowait((job, outcome := asyncio.Future()))
        return await outcome

    async def endpoint(request):
        if not workers:
            workers.append(asyncio.create_task(work()))
            return JSONResponse(None)
        return JSONResponse([await run_in_worker(seen_user), await run_in_worker(bind_context(seen_user))])

    app = service(endpoint, keyring=keyring)
    await request(app, signed_headers(keyring, user_id="alice"))
    response = await request(app, signed_headers(keyring, user_id="bob"))
    workers[0].cancel()
    assert response.json() == [None, "bob"]


def test_a_function_bound_with_no_token_runs_with_none(keyring):
    bound = bind_context(seen_user)
    with use_token(keyring.mint("c", user_id="alice")):
        assert bound() is None


async def test_a_worker_started_under_no_token_has_none_while_the_request_still_runs(keyring):
    async def work():
        return seen_user()

    with use_token(keyring.mint("c", user_id="alice")):
        with use_token(None):
            worker = asyncio.create_task(work())
        assert (await worker, await asyncio.create_task(work())) == (None, "alice")


async def test_whatever_returns_a_coroutine_stays_bound_inside_another_users_context(keyring):
    class Job:
        async def __call__(self):
            return seen_user()

    def lazily():
        yield seen_user()

    with use_token(keyring.mint("c", user_id="alice")):
        jobs = [bind_context(job) for job in (Job(), lambda: Job()(), Job().__call__)]
        generator = bind_context(lazily)
    with use_token(keyring.mint("c", user_id="bob")):
        assert [await job() for job in jobs] == ["alice"] * 3
        with pytest.raises(InvalidInput, match="generator"):
            generator()

import asyncio
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
from playwright.async_api import async_playwright, expect

from ctxwire import Store
from tests.inspector.support import FORGOTTEN, HOSTILE, strange_answer
from tests.support.chat import alice, user
from tests.support.servers import accepts_connections, free_port, wait_until

MAC_CHROMIUM = "/Applications/Chromium.app/Contents/MacOS/Chromium"


@pytest.fixture
async def link(redis_url, keyring):
    await strange_answer(partial(Store.from_url, redis_url), keyring)
    async with Store.from_url(redis_url) as store:
        await alice(store).append(user(HOSTILE))
    command = [sys.executable, "-m", "ctxwire", "inspect", "--store", redis_url, "--listen"]
    environment = os.environ | {"CTXWIRE_INSPECT_KEY": ""}
    with subprocess.Popen(
        [*command, f"127.0.0.1:{(port := free_port())}"], stdout=subprocess.PIPE, text=True, env=environment
    ) as server:
        try:
            await asyncio.to_thread(wait_until, lambda: accepts_connections(port), 60)
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


@pytest.fixture
async def page():
    expect.set_options(timeout=30_000)
    programs = map(shutil.which, ("chromium", "chromium-browser", "google-chrome", MAC_CHROMIUM))
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=next(filter(None, programs)))
        yield await browser.new_page()
        await browser.close()


async def test_from_the_list_to_the_reason_for_a_dropped_message(link, page):
    origin, _, key = link.partition("/?key=")
    requested, complaints = [], []
    page.on("request", lambda request: requested.append(request.url))

    await page.goto(origin)
    await page.get_by_label("Key").fill(key)
    await page.get_by_role("button", name="Open").click()
    page.on("console", lambda message: complaints.append(message.text))
    await page.get_by_role("link", name="c1").click()
    await expect(page.get_by_text('<script>document.title = "run"</script>')).to_be_visible()
    assert await page.title() == "c1 · ctxwire"

    await page.get_by_role("link", name="Model call", exact=True).click()
    await expect(page.locator(".run.dropped > .why").first).to_contain_text("not valued enough")
    await page.get_by_label("Find a message by its text").fill("llamas")
    await page.get_by_role("button", name="Find").click()
    await expect(page.locator(".message .text")).to_have_text(FORGOTTEN)
    await expect(page.locator(".entry .why")).to_contain_text("dropped: low value Before the window")

    await page.set_viewport_size({"width": 360, "height": 740})
    for step in "Back to the model call", "Original and compressed", "In the timeline", "Conversations":
        await page.get_by_role("link", name=step).first.click()
        await page.wait_for_load_state()
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
    assert {url.startswith(f"{origin}/") for url in requested} == {True}
    assert complaints == []

"""One browser on one `ctxwire inspect`, whose store has some conversations in Redis and some only in its archive."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from ctxwire import Keyring, Plan, Store, Window
from ctxwire.telemetry.tracing import Trace
from tests.inspector import stories
from tests.inspector.support import FORGOTTEN, HOSTILE, TRACE, strange_answer
from tests.support.chat import alice, orders, results_in, user
from tests.support.servers import accepts_connections, free_port, wait_until

MAC_CHROMIUM = "/Applications/Chromium.app/Contents/MacOS/Chromium"
# The application's own store, which has more policies than are compared at once.
OWN_STORE = """
from ctxwire import Plan, Store, Window
store = Store.from_url(**{urls}, timeout=30, policies={{"default": Plan(), "window": Plan(Window(), weight=0)}})
"""


async def write_stories(urls, redis):
    keyring = Keyring({"k1": "k" * 43})
    quiet = {"summarise_at": None, "summarise_after_messages": None}
    policies = {"default": Plan(**quiet), "window": Plan(Window(), weight=0, **quiet)}
    open_store = partial(Store.from_url, **urls, timeout=30, service="dialogue", policies=policies)
    async with open_store() as store:
        rich = await stories.rich(store)
        failed, retried, dropping = await stories.shop(store, keyring)
        await store.flush()
    redis.flushall()
    async with open_store(snapshots=4) as store:
        long = await stories.long(store)
    await strange_answer(partial(Store.from_url, **urls, timeout=30), keyring)
    async with open_store() as store:
        await alice(store).append(user(HOSTILE))
    return SimpleNamespace(rich=rich, failed=failed, retried=retried, dropping=dropping, long=long)


@pytest.fixture(scope="module")
def site(redis_server, postgres, tmp_path_factory):
    urls = {"url": redis_server.url, "archive": postgres.new_database()}
    folder = tmp_path_factory.mktemp("application")
    (folder / "application.py").write_text(OWN_STORE.format(urls=urls))
    port = free_port()
    command = [sys.executable, "-m", "ctxwire", "inspect", "--store", "application:store", "--listen"]
    environment = os.environ | {"CTXWIRE_INSPECT_KEY": ""}
    with redis_server.client() as redis:
        redis.flushall()
        site = asyncio.run(write_stories(urls, redis))
    with subprocess.Popen(
        [*command, f"127.0.0.1:{port}"], stdout=subprocess.PIPE, text=True, env=environment, cwd=folder
    ) as server:
        try:
            wait_until(lambda: accepts_connections(port), 60)
            site.origin, _, site.key = server.stdout.readline().split()[-1].partition("/?key=")
            yield site
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def tab(site):
    expect.set_options(timeout=30_000)
    programs = map(shutil.which, ("chromium", "chromium-browser", "google-chrome", MAC_CHROMIUM))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=next(filter(None, programs)))
        tab = browser.new_page(base_url=site.origin)
        tab.goto("/")
        tab.get_by_label("Key").fill(site.key)
        tab.get_by_role("button", name="Open").click()
        expect(tab.get_by_role("heading", name="Conversations")).to_be_visible()
        yield tab
        browser.close()


@pytest.fixture
def page(site, tab):
    """The shared tab. No page may load anything from elsewhere, or break its content security policy."""
    requested, complaints = [], []
    listeners = {
        "request": lambda request: requested.append(request.url),
        "console": lambda message: complaints.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1160, "height": 800})
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert {url.startswith((f"{site.origin}/", "data:")) for url in requested} == {True}
    assert complaints == []


def visit(page, path, conversation_id, prompt=None, **query):
    call = {"call": prompt.snapshot.id} if prompt else {}
    page.goto(f"{path}?{urlencode({'user': 'alice', 'id': conversation_id, **call, **query}, doseq=True)}")


def follow(page, name, within=None):
    with page.expect_navigation():
        (within or page).get_by_role("link", name=name).first.click()


def submit(page, label, text):
    page.get_by_label(label).fill(text)
    with page.expect_navigation():
        page.get_by_label(label).press("Enter")


def assert_in_order(text, *pieces):
    assert re.search(".*".join(map(re.escape, pieces)), text, re.DOTALL), text


def test_from_the_list_to_the_reason_for_a_dropped_message(page):
    page.goto("/")
    follow(page, "c1")
    expect(page.get_by_text('<script>document.title = "run"</script>')).to_be_visible()
    assert page.title() == "c1 · ctxwire"

    follow(page, re.compile("^Model call$"))
    expect(page.locator(".run.dropped > .why").first).to_contain_text("not valued enough")
    submit(page, "Find a message by its text", "llamas")
    expect(page.locator(".message .text")).to_have_text(FORGOTTEN)
    expect(page.locator(".entry .why")).to_contain_text("dropped: low value Before the window")


def test_the_prompt_is_shown_exactly_in_each_format(site, page):
    bodies = {
        "Chat Completions": {"messages": site.rich.messages},
        "Responses": site.rich.to_responses(),
        "Anthropic": site.rich.to_anthropic(),
    }
    visit(page, "/call", "rich", site.rich)
    for name, body in bodies.items():
        follow(page, name)
        shown = "\n".join(page.locator(".sent").all_inner_texts())
        assert_in_order(shown, "Today's.", "Be brief.", "Look at", "image", "and tell me", "call_w", "call_w", "Sleet.")
        assert page.locator(".sent img").evaluate("image => image.naturalWidth") == 40
        if name == "Chat Completions":
            assert_in_order(shown, "name ann", "reasoning_content Two look-ups.")
        page.get_by_text("Raw JSON").click()
        page.locator("#json pre").click()
        assert json.loads(page.evaluate("getSelection().toString()")) == {"tools": stories.TOOLS, **body}
    whole = page.get_by_role("link", name="Open it alone").get_attribute("href")
    assert page.request.get(whole).json() == {"tools": stories.TOOLS, **site.rich.to_anthropic()}


def test_a_comparison_shows_what_changes_in_the_text(site, page):
    visit(page, "/compare", "shop", site.failed, policy="default")
    expect(page.get_by_text("It is the same as the prompt that was sent")).to_be_visible()

    submit(page, "Budget", "30000")
    expect(page.get_by_text("It is the same")).to_have_count(0)
    added = "".join(page.locator(".changes .added").all_inner_texts())
    assert "A00499" in added
    assert "Clause" in added
    follow(page, "Open this prompt", page.locator("section.card").last)
    expect(page.locator("h1")).to_have_text("A prompt that was not sent")
    assert json.loads(page.locator(".sent pre").last.inner_text()) == orders()

    visit(page, "/compare", "shop", site.failed, budget=5)
    expect(page.locator(".empty")).to_have_text(re.compile("^No policy could make a prompt"))


def test_one_box_finds_a_request_a_trace_a_user_or_a_conversation(page):
    page.goto("/")
    found = {
        "request-7": ["c1"],
        TRACE: ["c1"],
        "shop-1": ["shop"],
        Trace.named("legacy-trace").trace_id: ["shop"],
        "rich": ["rich"],
        "alice": ["c1", "long", "rich", "shop"],
        "nobody": [],
        "legacy-trace": ["shop"],
    }
    for search, conversations in found.items():
        submit(page, "Request id", f"  {search} ")
        assert sorted(page.locator("td a b").all_inner_texts()) == conversations
    follow(page, "Its entries")
    expect(page.locator(".who b")).to_have_text(["Model call", "Model call", "assistant"])


def test_parallel_results_name_their_own_calls(page):
    visit(page, "/conversation", "rich")
    expect(page.locator("#v3 .said")).to_contain_text("Result of tides({}) · id call_t High at noon.")
    expect(page.locator("#v4 .said")).to_contain_text('Result of weather({"city":"Oslo"}) · id call_w Sleet.')


def test_a_result_opens_as_the_call_behind_the_answer_had_it(site, page):
    visit(page, "/conversation", "shop")
    follow(page, "Original and compressed")
    assert page.locator(".compressed pre").text_content() == results_in(site.retried)[0] != results_in(site.failed)[0]

    visit(page, "/entry", "shop", site.dropping, version=4)
    expect(page.locator("#fate")).to_contain_text("the model did not get it. dropped: low value")


def test_a_failed_call_does_not_show_its_retrys_answer(site, page):
    visit(page, "/call", "shop", site.failed)
    expect(page.locator("#answer")).to_have_text(
        "None is stored for this call. The next answer is that of another call."
    )
    follow(page, "another call")
    expect(page.locator("#answer")).to_contain_text("It is in town 16.")


def test_calls_that_left_the_record_are_mentioned(page):
    visit(page, "/conversation", "long", before=101)
    expect(page.get_by_role("note")).to_contain_text("No model call is on record for the answers up to version 100.")
    follow(page, "Original and compressed")
    expect(page.get_by_role("note")).to_contain_text("The next answer, at version 4, has no model call on record")
    visit(page, "/conversation", "long")
    expect(page.get_by_role("note")).to_have_count(0)


def test_a_document_is_found_and_read_as_it_was_at_a_call(site, page):
    visit(page, "/conversation", "shop")
    submit(page, "Find text", " warranty ")
    expect(page.locator("#v1 mark")).to_have_text("Warranty")
    follow(page, "Open at the match")
    expect(page.locator("mark")).to_be_in_viewport()

    visit(page, "/conversation", "shop", q="porto")
    follow(page, re.compile("^note$"))
    expect(page.locator(".original pre")).to_have_text("Ships from Porto.")

    visit(page, "/call", "shop", site.failed)
    follow(page, "terms")
    original = page.locator(".original pre").text_content()
    sent = page.locator(".compressed pre").text_content()
    assert original.endswith("Warranty of two years.")
    assert len(sent) < len(original)
    assert f'<document id="terms">\n{sent}\n</document>' in site.failed.messages[0]["content"]


def test_a_large_original_is_indented_and_reachable_to_its_end(page):
    visit(page, "/conversation", "long", q=stories.FAR_ORDER)
    expect(page.locator("mark")).to_have_text(stories.FAR_ORDER)
    follow(page, "Open at the match")
    expect(page.locator("#match")).to_be_in_viewport()
    expect(page.get_by_text("Part 3 of 3")).to_be_visible()
    assert f'\n    "id": "{stories.FAR_ORDER}",\n' in page.locator(".original pre").text_content()
    whole = page.request.get(page.get_by_role("link", name="Whole, as plain text").get_attribute("href"))
    assert whole.text() == json.dumps(orders(6000))


def test_marking_a_call_keeps_the_place(page):
    visit(page, "/conversation", "long", before=200)
    versions = page.locator("a.version").all_inner_texts()
    follow(page, "Mark what it saw", page.locator(".model-call").last)
    expect(page.get_by_role("link", name="Remove the marks")).to_be_in_viewport()
    assert page.locator("a.version").all_inner_texts() == versions

    page.get_by_label("Mark what the model saw in").select_option(index=1)
    with page.expect_navigation():
        page.get_by_role("button", name="Mark").click()
    expect(page.locator(".entry .why")).to_have_count(len(versions))
    assert page.locator("a.version").all_inner_texts() == versions


@pytest.mark.parametrize("width", [360, 1024])
def test_five_policies_keep_their_columns(site, page, width):
    page.set_viewport_size({"width": width, "height": 740})
    policies = ["default", "Recall", "Window", "KeepRatio", "WeightedScore", "window"]
    visit(page, "/compare", "long", site.long, policy=policies)
    expect(page.get_by_text("Left out: window.")).to_be_visible()
    message, *fates = page.locator(".differences tbody tr").first.locator("td").all()
    assert message.bounding_box()["width"] > 250
    assert len(fates) == 6
    for fate in fates:
        assert fate.evaluate("cell => cell.scrollWidth <= cell.clientWidth && cell.clientWidth > 100")
        assert fate.evaluate("cell => cell.getBoundingClientRect().right") <= width
    label = fates[-1].evaluate("cell => getComputedStyle(cell, '::before').content")
    assert (label == '"WeightedScore"') != page.locator(".differences thead").is_visible()


def test_no_page_is_wider_than_a_phone(site, page):
    page.set_viewport_size({"width": 360, "height": 740})
    overflowing = (
        "[...document.querySelectorAll('html, .card')].filter(one => one.scrollWidth > one.clientWidth).length"
    )
    for path in "/conversation", "/call", "/prompt", "/compare", "/entry", "/document", "/policies":
        visit(page, path, "shop", site.retried, version=4, name="terms", budget=30_000)
        assert page.evaluate(overflowing) == 0, path
    page.goto("/?q=shop-1")
    assert page.evaluate(overflowing) == 0

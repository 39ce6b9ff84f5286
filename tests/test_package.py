import re
import subprocess
import sys
from pathlib import Path

import pytest
from starlette.responses import JSONResponse
from starlette.testclient import TestClient

import ctxwire
from ctxwire.testing import Clock, signed_headers, temporary_store
from tests.support.apps import service
from tests.support.chat import user

ROOT = Path(__file__).parents[1]


def run_python(*arguments):
    done = subprocess.run([sys.executable, "-W", "error", *arguments], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_service_that_only_propagates_imports_no_store_driver_and_no_tokenizer():
    program = """
import sys, ctxwire
ctxwire.ContextMiddleware(None, keyring=ctxwire.Keyring({"k": "s" * 32}))
ctxwire.AsyncPropagatingTransport(allow=["http://rag"])
print(*sys.modules)
"""
    assert not {"redis", "sqlalchemy", "sqlite3", "tiktoken", "toktok"} & set(run_python("-c", program).split())


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text()
    methods = [name for name in dir(ctxwire.Conversation) if not name.startswith("_")]
    assert [name for name in ctxwire.__all__ + methods if not re.search(rf"[`. ]{name}\b", reference)] == []


def test_samples_use_only_the_public_api_and_no_other_sample():
    for path in [*ROOT.glob("gateway/*.py"), *ROOT.glob("services/**/*.py")]:
        own = ".".join(path.relative_to(ROOT).with_suffix("").parts[:2])
        for module in re.findall(r"^(?:from|import) ((?:ctxwire|services|gateway)\S*)", path.read_text(), re.M):
            assert module in ("ctxwire", "services.plumbing") or module.startswith(own), path


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_prints_what_it_says(example):
    promised = re.findall(r"# prints: (.*)", example.read_text())
    assert promised
    assert run_python(example).splitlines() == promised


def test_the_testing_helpers_serve_a_plain_sync_test(keyring):
    async def endpoint(request):
        return JSONResponse((await ctxwire.current_conversation().append(user("hi"))).version)

    clock = Clock()
    app = service(endpoint, keyring=keyring, store=temporary_store(clock=clock))
    client = TestClient(app, headers=signed_headers(keyring))
    assert [client.get("/").json() for _ in range(2)] == [1, 2]
    clock.advance(hours=25)
    assert client.get("/").json() == 1

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Those that print nothing certain need a provider or a server, which other tests give them.
EXAMPLES = sorted(path for path in ROOT.glob("examples/*.py") if "# prints: " in path.read_text())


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
    unwanted = {"redis", "sqlalchemy", "sqlite3", "tiktoken", "toktok", "requests", "aiohttp"}
    assert not unwanted & set(run_python("-c", program).split())


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_prints_what_it_says(example):
    promised = re.findall(r"# prints: (.*)", example.read_text())
    assert run_python(example).splitlines() == promised


def test_with_no_redis_and_no_package_manager_the_script_says_what_to_install(tmp_path):
    (tmp_path / "id").symlink_to(shutil.which("id"))
    done = subprocess.run(
        [ROOT / "scripts/install-servers"], env={"PATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Redis 7 or newer" in done.stderr

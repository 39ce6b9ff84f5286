import ast
import re
import shutil
import subprocess
import sys
import tomllib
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


def test_an_error_for_a_missing_extra_gives_one_line_that_works_from_a_clone():
    nodes = [node for path in ROOT.glob("src/**/*.py") for node in raised_in(path)]
    advice = [node.value for node in nodes if isinstance(node, ast.Constant) and "install" in str(node.value).lower()]
    lines = [re.search(r"""In ctxwire's folder, run pip install "\.\[([\w-]+)\]"$""", text) for text in advice]
    assert all(lines), advice
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {line[1] for line in lines} == set(extras)


def raised_in(path):
    """Yields each node of the `raise` statements in a file that speaks of installing."""
    source = path.read_text("utf-8")
    if "install" in source.lower():
        for statement in ast.walk(ast.parse(source)):
            if isinstance(statement, ast.Raise):
                yield from ast.walk(statement)

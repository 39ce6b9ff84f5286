"""Follows docs/tutorial.md: saves its files, runs its commands, and compares what they print with the page.

The servers run in threads of this process, on free ports.
"""

import re
import runpy
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.servers import PATIENCE, serve
from tests.test_docs import ROOT


class Block(NamedTuple):
    language: str
    title: str
    text: str


def blocks():
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    _, _, steps = page.partition("\n## 1. ")
    fenced = re.findall(r'^```(\w+)(?: title="(.*?)")?[^\n]*\n(.*?)^```$', steps, re.S | re.M)
    return [Block(*parts) for parts in fenced]


class Reader:
    """Does what the page says, in the current folder."""

    def __init__(self, servers, monkeypatch, capsys):
        self.servers = servers
        self.monkeypatch = monkeypatch
        self.capsys = capsys
        self.urls = {}
        self.edge = ExitStack()
        servers.callback(self.edge.close)

    def with_real_ports(self, text):
        return re.sub(r"http://127\.0\.0\.1:(\d+)", lambda url: self.urls.get(url[1], url[0]), text)

    def save(self, title, text):
        name, _, addition = title.partition(" ")
        text = self.with_real_ports(text)
        # The page's clients live as long as their process, which here would leave sockets open.
        text = text.replace("AsyncOpenAI()", "AsyncOpenAI(default_headers={'Connection': 'close'})")
        text = text.replace("AsyncClient()", "AsyncClient(headers={'Connection': 'close'})")
        with Path(name).open("a" if addition else "w", encoding="utf-8") as file:
            file.write(text)
        if "8000" in self.urls and name in ("edge.py", "assistant.py"):
            self.reload_edge()

    def reload_edge(self):
        self.edge.close()
        sys.modules.pop("assistant", None)
        self.monkeypatch.setenv("OPENAI_BASE_URL", f"{self.urls['8002']}/v1")
        self.urls["8000"] = self.edge.enter_context(serve(runpy.run_path("edge.py")["app"]))

    def run(self, command):
        """Returns what the command prints."""
        words = command.split()
        match words:
            case ["curl", *_]:
                shell = ["sh", "-c", self.with_real_ports(command)]
                return subprocess.run(shell, capture_output=True, text=True, check=True, timeout=PATIENCE).stdout
            case ["python", name]:
                runpy.run_path(name)
                return self.capsys.readouterr().out
            case ["uvicorn", "edge:app", "--port", "8000", "--reload"]:
                self.reload_edge()
            case ["uvicorn", target, "--port", port]:
                app = runpy.run_path(target.replace(":app", ".py"))["app"]
                self.urls[port] = self.servers.enter_context(serve(app))
            case ["cat", ">", "env.sh", *_]:
                for name, value in re.findall(r"([A-Z_]+)=([^$\s]+)", command):
                    self.monkeypatch.setenv(name, value)
            case _:
                # Installing and the inspector have tests of their own.
                assert "pip" in words or words == ["ctxwire", "inspect"]
        return ""


@pytest.fixture
def reader(tmp_path, monkeypatch, capsys, secret):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CTXWIRE_KEYS", f"k1:hs256:{secret}")
    with ExitStack() as servers:
        yield Reader(servers, monkeypatch, capsys)
    sys.modules.pop("assistant", None)


def test_each_step_prints_what_the_page_shows(reader):
    printed = None
    compared = 0
    for block in blocks():
        if block.language == "python":
            reader.save(block.title, block.text)
        elif block.language == "sh":
            printed = reader.run(block.text)
        else:
            # An ellipsis on the page stands for any text.
            shown = ".*".join(re.escape(part.strip()) for part in block.text.split("…"))
            assert re.fullmatch(shown, printed.strip(), re.S), printed
            compared += 1
    assert compared == 7

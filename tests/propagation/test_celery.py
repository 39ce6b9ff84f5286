import re
import subprocess
import sys
from pathlib import Path

from tests.support.servers import PATIENCE

FOLDER = Path(__file__).parents[2] / "examples" / "celery_worker"
# One process loads the libraries, which takes most of the time. It then forks the worker, and runs the example.
PROGRAM = """
import multiprocessing, runpy, tasks

# The three "without" spare the seconds in which a worker looks for others.
arguments = "--quiet worker --pool=solo --without-mingle --without-gossip --without-heartbeat".split()
worker = multiprocessing.get_context("fork").Process(target=tasks.app.worker_main, args=[arguments])
worker.start()
try:
    runpy.run_path("tasks.py", run_name="__main__")
finally:
    worker.kill()
"""


def test_the_examples_worker_writes_to_the_conversation_that_queued_the_task(redis_url, secret, monkeypatch):
    monkeypatch.setenv("REDIS_URL", redis_url)
    monkeypatch.setenv("CTXWIRE_KEYS", f"k1:hs256:{secret}")
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=FOLDER, text=True, timeout=PATIENCE)
    assert printed.splitlines() == re.findall(r"# prints: (.*)", (FOLDER / "tasks.py").read_text())

"""Runs the Locust scenario, and looks for each acknowledged message in the archive."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psycopg

from benchmarks import report
from benchmarks.processes import KEY, KEYS, Server
from ctxwire.storage.codec import unpack

USERS_A_SECOND = 50
# The server's own archiver must catch up in this time. Nothing else is asked to.
CATCH_UP_SECONDS = 60
_ARCHIVED = """
    SELECT address::json->>4, e.version, body FROM ctxwire_entries e JOIN ctxwire_conversations ON name = conversation
"""


def run(folder: Path, server: Server, archive: str, users: int, seconds: int) -> None:
    lasting, saved = users // USERS_A_SECOND + seconds, folder / "outcome.json"
    command = [sys.executable, "-m", "locust", "-f", Path(__file__).with_name("locustfile.py"), "--host", server.url]
    command += f"--headless -u {users} -r {USERS_A_SECOND} -t {lasting} --stop-timeout 30 --only-summary".split()
    environment, lag = os.environ | {"CTXWIRE_KEYS": KEYS, "OUTCOME": str(saved)}, 0.0
    scraper = {"authorization": f"Bearer {KEY}"}
    with (
        (log := folder / "locust.log").open("w") as file,
        subprocess.Popen(command, env=environment, stderr=file) as locust,
    ):
        while locust.poll() is None:
            shown = httpx.get(f"{server.url}/metrics", headers=scraper, trust_env=False, timeout=60).text
            lag = max([lag, *map(float, re.findall(r"^ctxwire_archive_lag_seconds (.+)", shown, re.M))])
            time.sleep(5)
    assert saved.exists(), log.read_text()
    outcome = json.loads(saved.read_text())
    rows = [[name, *(f"{figure:,}" for figure in figures)] for name, figures in outcome["figures"].items()]
    title = f"Locust, up to {len(outcome['sent']):,} users, {lasting} s with the ramp"
    report.table(title, ["", "Requests", "Failed", "p50, ms", "p99, ms"], rows)
    print(f"The archive was up to {lag:.1f} s behind.")
    report.target("no error", met=not outcome["errors"], measured="; ".join(outcome["errors"]) or "0")

    sent = {(name, version, text) for name, messages in outcome["sent"].items() for version, text in messages}
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while (missing := sent - _archived(archive)) and time.monotonic() < deadline:
        time.sleep(1)
    measured = f"{len(sent) - len(missing):,} of {len(sent):,}"
    report.target("every acknowledged message is in the archive", met=bool(sent) and not missing, measured=measured)


def _archived(url: str) -> set[tuple[str, int, str]]:
    with psycopg.connect(url) as connection:
        entries = [(name, version, unpack(body)) for name, version, body in connection.execute(_ARCHIVED)]
    return {(name, version, entry["message"]["content"]) for name, version, entry in entries if "message" in entry}

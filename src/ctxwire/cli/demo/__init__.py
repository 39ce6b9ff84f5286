"""`ctxwire demo`."""

import os
import signal
from pathlib import Path

import httpx

from ctxwire.cli.demo.deployment import deploy
from ctxwire.cli.demo.processes import DemoFailed
from ctxwire.cli.demo.replay import play_recordings, read_recordings
from ctxwire.cli.demo.report import Report
from ctxwire.cli.demo.story import Story


def run_demo(*, replay: Path | None, store_url: str | None, model_url: str | None, model: str, chat: bool) -> bool:
    """Plays the story or the recordings, and returns whether every check passed."""
    if os.name != "posix":
        raise DemoFailed("The demo needs Linux or macOS. On Windows, run it in WSL.")
    recordings = read_recordings(replay) if replay else None
    # Also where the shell that started us ignores Ctrl-C, as it does for a background job.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)

    report = Report()
    with deploy(store_url, model_url, model) as deployment:
        report.introduce(deployment, f"{model} at {model_url}" if model_url else None)
        story = Story(deployment, report, has_model=model_url is not None)
        try:
            if recordings:
                play_recordings(deployment, report, recordings)
            else:
                story.play()
            report.conclude()
            if chat:
                story.chat()
        except httpx.HTTPError as error:
            raise DemoFailed(f"A request broke off: {error}\n{deployment.processes.last_errors()}") from error
    return report.passed

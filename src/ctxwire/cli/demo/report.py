"""What the demo prints, and the tally of its checks."""

from typing import Any

from rich.console import Console

from ctxwire.cli.demo.deployment import Deployment
from ctxwire.inspector.safe_text import visible


class Report:
    def __init__(self) -> None:
        self.console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._outcomes: list[bool] = []

    @property
    def passed(self) -> bool:
        return bool(self._outcomes) and all(self._outcomes)

    def print(self, text: str, style: str = "", end: str = "\n") -> None:
        self.console.print(visible(text), style=style, end=end)

    def introduce(self, deployment: Deployment, model: str | None) -> None:
        self.print(f"Store: {deployment.store_description}")
        self.print(f"Model: {model or 'none, so inference quotes its prompt. Pass --model-url to use one.'}")
        self.print("Keys:  Ed25519. The gateway can mint, and the services can only verify.")
        for name, url in deployment.urls.items():
            self.print(f"  {name:<10} {url}", "dim")

    def heading(self, text: str) -> None:
        self.print(f"\n{text}", "bold")

    def hops(self, hops: list[dict[str, Any]]) -> None:
        for position, hop in enumerate(hops):
            route = f"{'  ' * min(position, 2)}{hop['service']}"
            carried = " + ".join(name for name in ("token", "turn") if hop[f"has_{name}"])
            trace = f"trace {hop['trace_id'][:8]}" if hop["trace_id"] else ""
            self.print(f"    {route:<14} {hop['route']:<15} {hop['status']}  {carried:<13} {trace}".rstrip(), "dim")

    def check(self, holds: bool, claim: str) -> None:
        self._outcomes.append(holds)
        self.print(f"  {'ok' if holds else 'FAILED'}: {claim}", "green" if holds else "bold red")

    def conclude(self) -> None:
        total = len(self._outcomes)
        if self.passed:
            self.print(f"\nAll {total} checks passed.", "bold green")
        else:
            self.print(f"\n{self._outcomes.count(False)} of {total} checks failed.", "bold red")

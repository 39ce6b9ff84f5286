"""scripts/benchmark all [--data FOLDER] [--skip NAME]"""

import argparse
import subprocess
import sys
from pathlib import Path

NAMES = ("propagation", "store", "compression", "prompts", "gateway", "live", "load", "inspector", "faults", "soak")
ALWAYS: dict[str, list[object]] = {
    "store": ["--archive"],
    "compression": ["--releases", Path(".venv-benchmarks", "releases")],
    "faults": ["--topology", "cluster", "--mode", "write-through"],
}


def arguments_of(name: str, data: Path | None) -> list[object]:
    always = ALWAYS.get(name, [])
    if data is None:
        return always
    results = data / "tool-results"
    chats = [data / "long-conversations", data / "assistant-chats"]
    prompts = ["--data", *chats, "--trajectories", results / "trajectories.jsonl"]
    return always + {"store": ["--data", results], "compression": ["--data", results], "prompts": prompts}.get(name, [])


def main() -> int:
    parser = argparse.ArgumentParser(description="Runs every benchmark. Exits with 1 if one fails or misses a target.")
    parser.add_argument(
        "--data", type=Path, metavar="FOLDER", help="holds tool-results/, long-conversations/ and assistant-chats/"
    )
    parser.add_argument("--skip", choices=NAMES, action="append", default=[], help="may be repeated")
    options, verdicts = parser.parse_args(), []
    for name in (name for name in NAMES if name not in options.skip):
        print(f"\n# {name}\n", flush=True)
        command = [sys.executable, "-u", "-m", f"benchmarks.{name}", *arguments_of(name, options.data)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                if line.startswith(("- met", "- MISSED")):
                    verdicts.append(f"- {name}, {line[2:].rstrip()}")
        if process.returncode:
            verdicts.append(f"- {name}, MISSED: it ended with status {process.returncode}")
    print("\n# Targets\n", *verdicts, sep="\n")
    return any("MISSED" in verdict for verdict in verdicts)


sys.exit(main())

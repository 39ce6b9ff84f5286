"""scripts/benchmark compression [--data FOLDER] [--releases FOLDER]"""

import argparse
import re
import tempfile
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import process_time

from tiktoken import Encoding

from benchmarks import report
from benchmarks.compression.cases import Case, build_cases, read_cases
from benchmarks.compression.payloads import KINDS
from ctxwire import BudgetTooSmall, compress
from tests.support.vocabulary import offline_o200k

QUESTIONS = Path(__file__).parent / "questions"
ROUNDS = 4
MEGABYTE = 10**6


def main() -> None:
    parser = argparse.ArgumentParser(description="How often compression keeps the answer, and how long it takes.")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="holds cases.jsonl and the payloads that it names")
    parser.add_argument("--releases", type=Path, metavar="FOLDER", help="where to keep the releases that pip fetches")
    parser.add_argument("--no-growth", action="store_true", help="skip the payloads of 1 and 10 MB")
    arguments = parser.parse_args()
    report.setting("ctxwire", "tiktoken")
    with tempfile.TemporaryDirectory() as cache:
        o200k = offline_o200k(Path(cache))
    if arguments.data:
        cases = read_cases(arguments.data)
        answers("Records, logs and prose", cases, o200k, least_share=1)
        speed(cases, o200k)
    if arguments.releases:
        for name in ("development", "unseen"):
            cases = build_cases(QUESTIONS / f"{name}.jsonl", arguments.releases)
            answers(f"Code, diffs, settings and listings ({name})", cases, o200k, least_share=0.85)
        speed(cases, o200k)
    if not arguments.no_growth:
        growth(o200k)


def answers(title: str, cases: list[Case], o200k: Encoding, *, least_share: float) -> None:
    """Budgets are checked with tiktoken, and not with the counter that the compressor uses."""
    outcomes, over = defaultdict(list), 0
    for case in cases:
        text = _compressed(case)
        is_over = len(o200k.encode_ordinary(text)) > case.budget
        over += is_over
        head = o200k.decode(o200k.encode_ordinary(case.payload)[: case.budget])
        outcome = (
            case.is_answered_by(text) and not is_over,
            case.is_answered_by(_compressed(case, share=0.25)),
            case.is_answered_by(head),
        )
        outcomes[case.kind].append(outcome)
    outcomes["all"] = [outcome for found in outcomes.values() for outcome in found]
    met = {kind: [sum(column) for column in zip(*found, strict=True)] for kind, found in outcomes.items()}
    report.table(
        f"{title}: cases whose answer is kept",
        ["Kind", "Cases", "ctxwire", "with a quarter of the budget", "the head alone"],
        [[kind, str(len(outcomes[kind])), *map(str, counts)] for kind, counts in met.items()],
    )
    shares = {kind: counts[0] / len(outcomes[kind]) for kind, counts in met.items()}
    report.target(f"{least_share:.0%} of all cases", met=shares["all"] >= least_share, measured=f"{shares['all']:.1%}")
    report.target("none over budget", met=not over, measured=str(over))


def speed(cases: list[Case], o200k: Encoding) -> None:
    times = defaultdict(list)
    for case in cases:
        pair = _seconds(partial(_compressed, case), partial(o200k.encode_ordinary, case.payload))
        times[case.content_type or case.kind].append(pair)
    times["all"] = [pair for found in times.values() for pair in found]
    ratios = {
        kind: sum(ours for ours, _ in found) / sum(theirs for _, theirs in found) for kind, found in times.items()
    }
    report.table(
        "Time, as a multiple of tiktoken's time to count the payload",
        ["Payload", "Median, ms", "All cases together", "Slowest case"],
        [
            [
                kind,
                f"{median(ours for ours, _ in found) * 1000:.0f}",
                f"{ratios[kind]:.1f}",
                f"{max(ours / theirs for ours, theirs in found):.1f}",
            ]
            for kind, found in times.items()
        ],
    )
    report.target("at most twice tiktoken", met=ratios["all"] <= 2, measured=f"{ratios['all']:.1f}")


def growth(o200k: Encoding) -> None:
    rows, ratios, growths = [], [], []
    for name, kind in KINDS.items():
        texts = [kind.payload(size * MEGABYTE) for size in (1, 10)]
        calls = [partial(compress, text, budget=2000, query=kind.query) for text in texts]
        # Ten small ones in a row, or the best round would be the one that a full collection happened to miss.
        ten_small = partial(_repeatedly, calls[0], 10)
        ten, large, *counting = _seconds(ten_small, calls[1], *(partial(o200k.encode_ordinary, text) for text in texts))
        small = ten / 10
        least, most = map(_peak, calls)
        ratios += [small / counting[0], large / counting[1]]
        growths += [large / small, most / least]
        figures = [small, large, *ratios[-2:], least / MEGABYTE, most / MEGABYTE]
        rows.append(
            [name, *(f"{figure:.{digits}f}" for figure, digits in zip(figures, [2, 2, 1, 1, 0, 0], strict=True))]
        )
    header = ["", "1 MB, s", "10 MB, s", "1 MB / tiktoken", "10 MB / tiktoken", "1 MB, peak MB", "10 MB, peak MB"]
    report.table("Growth, at a budget of 2,000", header, rows)
    report.target("at most 4 times tiktoken", met=max(ratios) <= 4, measured=f"{max(ratios):.1f} at worst")
    report.target("10 times the size costs at most 15 times", met=max(growths) <= 15, measured=f"{max(growths):.1f}")


def _compressed(case: Case, share: float = 1) -> str:
    try:
        return compress(
            case.payload, budget=int(case.budget * share), query=case.query, content_type=case.content_type
        ).text
    except BudgetTooSmall:
        return ""


def _seconds(*calls: Callable[[], object]) -> list[float]:
    """The least processor time of each, since other work on a machine only adds to it. They take turns."""
    times = defaultdict(list)
    for call in calls * ROUNDS:
        # Otherwise only the first round would pay for compiling the query's patterns.
        re.purge()
        start = process_time()
        call()
        times[call].append(process_time() - start)
    return [min(times[call]) for call in calls]


def _repeatedly(call: Callable[[], object], times: int) -> None:
    for _ in range(times):
        re.purge()
        call()


def _peak(call: Callable[[], object]) -> int:
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


main()

"""One append at a time, to conversations of three lengths."""

from benchmarks import report
from benchmarks.store.bare import BareList, BareScript
from benchmarks.store.contestant import entered
from benchmarks.store.lengths import Sample, measure, show
from benchmarks.store.ours import Ctxwire, Keyed
from benchmarks.store.peers import PEERS, Agents
from benchmarks.timing import Stopwatch

SHORT, _, LONG = LENGTHS = (10, 1_000, 10_000)
CALLS = 10


async def run(url, rounds):
    seconds = await _measure([kind(url) for kind in (Ctxwire, Keyed, *PEERS, BareList, BareScript)], rounds)
    show("Append", seconds)
    lead = min(seconds[Agents.name, length] / seconds[Ctxwire.name, length] for length in LENGTHS)
    report.target("at least 3x as fast as openai-agents", met=lead >= 3, measured=f"{lead:.2f}x at the worst length")
    growth = seconds[Ctxwire.name, LONG] / seconds[Ctxwire.name, SHORT]
    report.target(f"at {LONG:,}, at most 1.25x the cost at {SHORT}", met=growth <= 1.25, measured=f"{growth:.2f}x")


async def _measure(contestants, rounds):
    async with entered(contestants):
        return await measure([Sample(each, length) for each in contestants for length in LENGTHS], _round, rounds)


async def _round(sample):
    await sample.prepare()
    # Untimed: a short conversation has just been filled, and the long ones should start as warm.
    await sample.contestant.append(sample.handle, sample.next_message())
    watch = Stopwatch()
    for message in [sample.next_message() for _ in range(CALLS)]:
        with watch:
            await sample.contestant.append(sample.handle, message)
    return watch.mean

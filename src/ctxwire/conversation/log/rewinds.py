"""Reads a head's `rewinds`, which say what is hidden."""

import bisect


def rewind_targets(rewinds: str) -> dict[int, int]:
    """The version that each went back to, by its own version."""
    return {int(at): int(to) for to, at in (rewind.split("-") for rewind in rewinds.split(",")[:-1])}


def rewinds_until(rewinds: str, version: int) -> str:
    """As they were at that version."""
    return "".join(f"{to}-{at}," for at, to in rewind_targets(rewinds).items() if at <= version)


def hidden_edges(rewinds: str) -> list[int]:
    """Disjoint ranges as one sorted list: first hidden version, first visible one, and so on."""
    edges: list[int] = []
    # Not through rewind_targets(), since every read of a rewound conversation comes here.
    for rewind in rewinds.split(",")[:-1]:
        to, at = map(int, rewind.split("-"))
        del edges[bisect.bisect_left(edges, to + 1) :]
        edges += [at] if len(edges) % 2 else [to + 1, at]
    return edges


def is_hidden(version: int, edges: list[int]) -> bool:
    return bisect.bisect_right(edges, version) % 2 == 1

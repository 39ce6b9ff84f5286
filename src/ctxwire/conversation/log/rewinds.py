"""Reads a head's `rewinds`. Each is "TO-AT,": the entry at version AT hides the messages between the two."""

import bisect


def rewind_targets(rewinds: str) -> dict[int, int]:
    """Returns the version that each rewind went back to, by its own version."""
    pairs = [rewind.split("-") for rewind in rewinds.split(",")[:-1]]
    return {int(at): int(to) for to, at in pairs}


def rewinds_until(rewinds: str, version: int) -> str:
    """Returns the rewinds as they were at that version."""
    return "".join(f"{to}-{at}," for at, to in rewind_targets(rewinds).items() if at <= version)


def hidden_edges(rewinds: str) -> list[int]:
    """Returns the hidden ranges as one sorted list: the first hidden version, the next visible one, and so on."""
    edges: list[int] = []
    # Not through rewind_targets(), since every read of a rewound conversation comes here.
    for rewind in rewinds.split(",")[:-1]:
        to, at = map(int, rewind.split("-"))
        # A rewind hides whatever earlier ones left visible in its range.
        del edges[bisect.bisect_left(edges, to + 1) :]
        begins_hidden = len(edges) % 2 == 1
        edges += [at] if begins_hidden else [to + 1, at]
    return edges


def is_hidden(version: int, edges: list[int]) -> bool:
    return bisect.bisect_right(edges, version) % 2 == 1

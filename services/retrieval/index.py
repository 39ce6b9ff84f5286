"""BM25 ranking with SQLite's full-text search."""

import re
import sqlite3

# Function words would match every page of so small a collection.
STOP_WORDS = re.compile(
    r"\b(a|an|and|are|at|be|by|can|do|does|for|have|i|if|in|is|it|its|me|my|of|on|or|our|that|the|to|us|was|we|will|"
    r"you|your|how|what|when|where|which|who|why)\b"
)


class Index:
    def __init__(self, texts: dict[str, str]) -> None:
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute("CREATE VIRTUAL TABLE pages USING fts5(id UNINDEXED, terms, tokenize = porter)")
        rows = [(page_id, " ".join(terms(text))) for page_id, text in texts.items()]
        self._database.executemany("INSERT INTO pages VALUES (?, ?)", rows)

    def search(self, query: str, limit: int) -> list[str]:
        """Ids, best first."""
        # Quoted, so that no word of the user's is read as search syntax.
        any_term = " OR ".join(f'"{term}"' for term in dict.fromkeys(terms(query))) or '""'
        rows = self._database.execute(
            "SELECT id FROM pages WHERE pages MATCH ? ORDER BY rank LIMIT ?", (any_term, limit)
        )
        return [page_id for (page_id,) in rows]


def terms(text: str) -> list[str]:
    """Words, and pairs of characters for Chinese, which has no spaces."""
    words = re.findall(r"[a-z0-9]+", STOP_WORDS.sub(" ", text.lower()))
    return [*words, *re.findall(r"(?=([\u4e00-\u9fff]{2}))", text)]

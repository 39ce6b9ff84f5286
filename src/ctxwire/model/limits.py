"""The limits on what may be stored. Sizes are bytes of JSON, except where a comment says otherwise."""

from ctxwire.errors import LimitExceeded

# A message has room for images in base64.
MESSAGE_BYTES = 16 * 2**20
# A tool result or a document is stored apart from the log and compressed for prompts, so it may be larger.
ARTIFACT_BYTES = 32 * 2**20
# A write is one script call, during which Redis serves nobody else. It holds one artifact and one message in full.
WRITE_BYTES = 48 * 2**20
WRITE_ENTRIES = 10_000
# An entry's id is its write's id, which has this many characters, and then its index in that write.
WRITE_ID_LENGTH = 16
# A conversation must fit one Redis server, and the memory of a process that reads it. These bytes are compressed.
CONVERSATION_BYTES = 2**30
CONVERSATION_ENTRIES = 200_000
# Each row of a list has all of its labels.
MOST_LABELS = 16


def check_limit(what: str, amount: int, unit: str, limit: int) -> None:
    if amount > limit:
        raise LimitExceeded(f"{what} has {amount:,} {unit}, and the limit is {limit:,}.")

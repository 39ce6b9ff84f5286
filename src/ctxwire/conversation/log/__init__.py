"""One conversation's log: how it is written, read and cached."""

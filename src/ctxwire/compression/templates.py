"""The template of a text, by which repeats of one message are recognised."""


def template(text: str) -> bytes:
    """Returns a key that is the same for texts that differ only in numbers, times and hashes."""
    return text.encode(errors="replace").translate(None, b"0123456789abcdef ")

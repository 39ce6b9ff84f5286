"""Email addresses, found from the @ outwards so that a long word is never read twice."""

import re
from collections.abc import Iterator

from ctxwire.redaction.edits import Span

# Latin, Greek and Cyrillic only: Chinese puts no space between an address and its sentence.
_LETTER = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0386-\u052f"
_DOMAIN = re.compile(rf"@((?:[0-9{_LETTER}-]{{1,63}}\.){{1,8}}(?:xn--[0-9a-z-]{{1,59}}|[{_LETTER}]{{2,24}}))")
_MAILBOX_BACKWARDS = re.compile(rf"[0-9{_LETTER}._%+'-]*[0-9{_LETTER}_]")
# The mail standard allows no longer one.
_LONGEST_MAILBOX = 64
# These only look like addresses: icon@2x.png, react@18.2.0.tgz, getty@tty1.service.
_NOT_A_HOST = re.compile(r"v?[0-9]+\.[0-9]+[.-].*|.*\.(?:png|jpe?g|gif|svg|webp|js|json|service)")


def find_emails(text: str, keys: str) -> Iterator[Span]:
    """Yields the spans of email addresses."""
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        before = text[max(0, at - _LONGEST_MAILBOX) : at]
        mailbox = _MAILBOX_BACKWARDS.match(before[::-1])
        if not mailbox or _NOT_A_HOST.fullmatch(domain[1]):
            continue
        start = at - mailbox.end()
        # Git and scp name a host in the same way, as in git@example.com and ann@example.com:/srv.
        is_remote = text[start:at] == "git" or text.startswith((":/", ":~"), domain.end())
        if not is_remote:
            yield start, domain.end()

"""Replaces personal data with placeholders, with no I/O.

`redactor.py` leads the way. Each built-in kind has a finder, which takes a text and the JSON keys that it is under,
and yields the spans to replace.
"""

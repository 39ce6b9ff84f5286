"""Chooses what to say of text whose lines stand under one another: code, settings, diffs, searches and listings.

`dialects.py` recognises the text, and one of the readers beside it gives each line a depth. All else works on the
`tree.py` that those depths make, and knows no dialect.
"""

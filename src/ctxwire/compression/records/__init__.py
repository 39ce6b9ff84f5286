"""Chooses what to say of structured data.

`decomposition.py` takes a value apart into the `tables.py` on which all else works. `matches.py` scores their records,
`facts.py` plans what to compute from them, and `digest.py` shares a page among the results.
"""
